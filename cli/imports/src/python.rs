//! Python's `import` and `from … import`.

use std::collections::BTreeSet;

use tree_sitter::Node;

use crate::{
    paths::{Paths, folder_of, folders_of},
    syntax::text_of,
};

pub struct Python<'a> {
    /// The folders that have an `__init__.py`.
    packages: BTreeSet<&'a str>,
    /// The folders that are likely to be on Python's path: those that hold an outermost package, and any named `src`.
    roots: BTreeSet<&'a str>,
}

impl<'a> Python<'a> {
    pub fn new(paths: &Paths<'a>) -> Self {
        let is_init = |path: &&str| path.rsplit('/').next() == Some("__init__.py");
        let packages: BTreeSet<&str> = paths.all().filter(is_init).map(folder_of).collect();
        let above_packages = packages.iter().map(|package| folder_of(package));
        let sources = paths.all().filter(|path| path.ends_with(".py")).flat_map(folders_of);
        let sources = sources.filter(|folder| folder.rsplit('/').next() == Some("src"));
        let is_outside_packages =
            |folder: &&str| !packages.contains(folder) && !folders_of(folder).any(|above| packages.contains(above));
        let roots = above_packages.chain(sources).filter(is_outside_packages).collect();
        Self { packages, roots }
    }

    /// The files that `node` imports, if it is a statement that imports. It is in the file at `path`.
    pub fn imported_by(&self, node: Node<'_>, source: &str, path: &str, paths: &Paths<'a>) -> Vec<&'a str> {
        let names = || -> Vec<&str> {
            let mut cursor = node.walk();
            let named = node.children_by_field_name("name", &mut cursor);
            named.map(|name| text_of(name.child_by_field_name("name").unwrap_or(name), source)).collect()
        };
        let find = |module: &str| self.find(module, path, paths);
        match node.kind() {
            "import_statement" => names().into_iter().filter_map(find).collect(),
            "import_from_statement" => {
                let module = node.child_by_field_name("module_name").map_or("", |module| text_of(module, source));
                let dot = if module.ends_with('.') { "" } else { "." };
                // A name is a module of that package, or else something that the module defines.
                let find_name = |name: &str| find(&format!("{module}{dot}{name}")).or_else(|| find(module));
                match names() {
                    names if names.is_empty() => Vec::from_iter(find(module)),
                    names => names.into_iter().filter_map(find_name).collect(),
                }
            }
            _ => vec![],
        }
    }

    fn find(&self, module: &str, importer: &str, paths: &Paths<'a>) -> Option<&'a str> {
        let name = module.trim_start_matches('.');
        let within = name.replace('.', "/");
        let under = |folder: &str| {
            ["/__init__.py", ".py", ".pyi"].iter().find_map(|ending| paths.find(&format!("{folder}/{within}{ending}")))
        };
        match module.len() - name.len() {
            0 => {
                // The top is on the path of most tools, even where it has an `__init__.py`.
                let mut own =
                    folders_of(importer).filter(|folder| folder.is_empty() || !self.packages.contains(folder));
                own.find_map(under).or_else(|| self.roots.iter().find_map(|root| under(root)))
            }
            dots => under(folders_of(importer).nth(dots - 1)?),
        }
    }
}
