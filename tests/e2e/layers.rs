//! Cargo keeps the crates free of import circles. This does the same for the modules within each.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use muster_tests::project;
use syn::visit::Visit;

/// A module's path from its crate's root.
type Module = Vec<String>;

/// The paths that a file imports, outside its tests.
#[derive(Default)]
struct Imports(Vec<Vec<String>>);

impl Imports {
    fn add(&mut self, mut path: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add(path, &step.tree);
            }
            syn::UseTree::Group(group) => group.items.iter().for_each(|item| self.add(path.clone(), item)),
            syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.0.push(path);
            }
            syn::UseTree::Glob(_) => self.0.push(path),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(vec![], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _tests: &syn::ItemMod) {}
}

fn find_modules(folder: &Path, parent: &Module, found: &mut BTreeMap<Module, PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = [parent.clone(), vec![name.clone()]].concat();
        if path.is_dir() {
            find_modules(&path, &module, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
            found.insert(if name == "mod" { parent.clone() } else { module }, path);
        }
    }
}

/// For each module, the modules beside it that it or anything within it imports.
fn dependencies(source: &Path) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    find_modules(source, &vec![], &mut modules);
    let mut dependencies = BTreeMap::<Module, BTreeSet<Module>>::new();
    for (module, file) in &modules {
        let mut imports = Imports::default();
        imports.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        for path in imports.0 {
            let ups = path.iter().take_while(|step| *step == "super").count();
            let target = match path[0].as_str() {
                "crate" => path[1..].to_vec(),
                "super" => [&module[..module.len() - ups], &path[ups..]].concat(),
                _ => continue,
            };
            let shared = module.iter().zip(&target).take_while(|(own, other)| own == other).count();
            if let (Some(own), Some(other)) = (module.get(..=shared), target.get(..=shared))
                && modules.contains_key(other)
            {
                dependencies.entry(own.to_vec()).or_default().insert(other.to_vec());
            }
        }
    }
    dependencies
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let shared = fs::read_dir(project("shared")).unwrap().map(|entry| entry.unwrap().path());
    for folder in
        ["cli", "coordinator", "coordinator/engine", "worker", "worker/llm"].map(project).into_iter().chain(shared)
    {
        let mut left = dependencies(&folder.join("src"));
        // A root and one module have no neighbours to import.
        assert!(!left.is_empty() || fs::read_dir(folder.join("src")).unwrap().count() <= 2, "{folder:?}");
        // Take away what depends on nothing that is left. Only circles, and what leads into them, stay.
        while let Some((lowest, _)) = left.iter().find(|(_, used)| used.iter().all(|it| !left.contains_key(it))) {
            left.remove(&lowest.clone());
        }
        assert!(left.is_empty(), "in {folder:?}: {left:#?}");
    }
}

#[test]
fn replay_imports_no_wording_policy_or_default() {
    let engine = dependencies(&project("coordinator/engine/src"));
    assert_eq!(engine[&vec!["state".to_owned()]], BTreeSet::from([vec!["decision".to_owned()]]));
}
