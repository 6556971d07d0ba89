//! JavaScript's and TypeScript's `import`, `export … from` and `require`.

use tree_sitter::Node;

use crate::{
    paths::{Paths, folder_of},
    syntax::text_of,
    tsconfig::Configs,
};

const ENDINGS: [&str; 9] = [".ts", ".tsx", ".js", ".jsx", ".mts", ".mjs", ".cts", ".cjs", ".d.ts"];

#[derive(Default)]
pub struct JavaScript {
    pub configs: Configs,
}

impl JavaScript {
    /// The file that `node` imports, if it imports one. It is in the file at `path`.
    pub fn imported_by<'a>(&self, node: Node<'_>, source: &str, path: &str, paths: &Paths<'a>) -> Option<&'a str> {
        let literal = match node.kind() {
            "import_statement" | "export_statement" | "import_require_clause" => node.child_by_field_name("source")?,
            "call_expression"
                if matches!(text_of(node.child_by_field_name("function")?, source), "require" | "import") =>
            {
                let arguments = node.child_by_field_name("arguments")?;
                arguments.named_children(&mut arguments.walk()).find(|argument| argument.kind() != "comment")?
            }
            _ => return None,
        };
        if !matches!(literal.kind(), "string" | "template_string") {
            return None;
        }
        let name = text_of(literal, source).trim_matches(['"', '\'', '`']);
        if matches!(name.split('/').next(), Some("." | "..")) {
            return find(&format!("{}/{name}", folder_of(path)), paths);
        }
        self.configs.places(name, path).iter().find_map(|place| find(place, paths))
    }
}

fn find<'a>(place: &str, paths: &Paths<'a>) -> Option<&'a str> {
    let with_an_ending = |stem: &str| ENDINGS.iter().find_map(|ending| paths.find(&format!("{stem}{ending}")));
    // TypeScript imports a file by the name that it will have once it is compiled.
    let compiled =
        || [".js", ".jsx", ".mjs", ".cjs"].iter().find_map(|ending| with_an_ending(place.strip_suffix(ending)?));
    paths
        .find(place)
        .or_else(|| with_an_ending(place))
        .or_else(compiled)
        .or_else(|| with_an_ending(&format!("{place}/index")))
}
