//! Parsing a source file.

use tree_sitter::{Node, Parser};

#[derive(Clone, Copy)]
pub enum Language {
    Python,
    TypeScript,
    /// JavaScript too, since TypeScript's grammar with JSX takes all of it.
    Jsx,
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "py" | "pyi" => Some(Self::Python),
            "ts" | "mts" | "cts" => Some(Self::TypeScript),
            "tsx" | "js" | "jsx" | "mjs" | "cjs" => Some(Self::Jsx),
            _ => None,
        }
    }

    /// Gives `visit` every node of the syntax tree of `source`.
    pub fn visit(self, source: &str, mut visit: impl FnMut(Node<'_>)) {
        let grammar = match self {
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Jsx => tree_sitter_typescript::LANGUAGE_TSX,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).expect("the grammars are locked to versions that the parser reads");
        let Some(tree) = parser.parse(source, None) else { return };
        let mut cursor = tree.walk();
        loop {
            visit(cursor.node());
            if cursor.goto_first_child() {
                continue;
            }
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return;
                }
            }
        }
    }
}

pub fn text_of<'s>(node: Node<'_>, source: &'s str) -> &'s str {
    source.get(node.byte_range()).unwrap_or_default()
}
