use super::*;
use crate::executors::code::complaints::{self, KnownFiles};

/// Given which patches a tree has, what its check prints if it fails.
type Check = fn(&Patches) -> Option<String>;

struct Scripted {
    names: Vec<String>,
    check: Check,
    runs: usize,
    /// Whether all the others are built on patch 0.
    has_library: bool,
}

impl Experiments for Scripted {
    async fn check_without(&mut self, left_out: &Patches) -> Result<Verdict, Halt> {
        self.runs += 1;
        let printed = (self.check)(&(0..self.names.len()).filter(|patch| !left_out.contains(patch)).collect());
        let complaints =
            complaints::read(printed.as_deref().unwrap_or_default(), &KnownFiles::new("", self.names.clone()));
        Ok(Verdict { passed: printed.is_none(), complaints })
    }

    async fn odd_files(&mut self, _: usize) -> Result<Vec<String>, Halt> {
        Ok(vec![])
    }

    async fn passes_corrected(&mut self, _: &[usize]) -> Result<bool, Halt> {
        panic!("no file is odd")
    }

    async fn patches_with(&mut self, word: &str) -> Result<Patches, Halt> {
        Ok((1..self.names.len()).filter(|_| word == "new").collect())
    }

    fn with_dependents(&self, patches: &Patches) -> Patches {
        if self.has_library && patches.contains(&0) { (0..self.names.len()).collect() } else { patches.clone() }
    }
}

/// The patches that are blamed among `count`, where patch N changes mN.py, and how often the check ran.
async fn blamed(count: usize, check: Check) -> (Vec<usize>, usize) {
    inquire(count, check, false).await
}

async fn inquire(count: usize, check: Check, has_library: bool) -> (Vec<usize>, usize) {
    let names: Vec<String> = (0..count).map(|number| format!("m{number}.py")).collect();
    let case = Case { patches: count, by_file: names.iter().map(String::as_str).zip(0..).collect(), unfinished: &[] };
    let mut scripted = Scripted { names: names.clone(), check, runs: 0, has_library };
    let Ok(whole) = scripted.check_without(&Patches::new()).await else { panic!("a scripted check always runs") };
    let Ok(found) = find(&mut scripted, &case, whole.complaints).await else { panic!("a scripted check always runs") };
    (if let Finding::Blamed(blamed) = found { blamed.into_keys().collect() } else { vec![] }, scripted.runs)
}

fn traceback(file: usize, error: &str) -> String {
    format!("Traceback (most recent call last):\n  File \"m1.py\", line 1\n  File \"m{file}.py\", line 2\n{error}\n")
}

/// The failure of a tree that has some of the first `count` patches and not all.
fn half_done(tree: &Patches, count: usize) -> Option<String> {
    let lacking = (0..count).find(|patch| !tree.contains(patch)).filter(|_| tree.iter().any(|patch| *patch < count))?;
    Some(traceback(lacking, "ImportError: cannot import name 'old' from 'm0' (m0.py)"))
}

#[tokio::test]
async fn three_bad_patches_among_two_hundred_that_pass_only_together_take_three_checks() {
    let check: Check = |tree| {
        half_done(tree, 200)
            .or_else(|| (!tree.is_empty()).then(|| [17, 90, 151].map(|bad| traceback(bad, "NameError: oops")).concat()))
    };
    assert_eq!(blamed(200, check).await, (vec![17, 90, 151], 3));
}

#[tokio::test]
async fn a_base_that_fails_too_hides_nothing() {
    let check: Check =
        |tree| Some(if tree.contains(&5) { "m5.py is broken".into() } else { "m5.py still has the old name".into() });
    assert_eq!(blamed(20, check).await.0, [5]);
}

#[tokio::test]
async fn a_module_that_lacks_what_all_the_others_use_is_blamed_for_their_errors() {
    let check: Check =
        |tree| (!tree.is_empty()).then(|| traceback(7, "ImportError: cannot import name 'new' from 'm0' (m0.py)"));
    assert_eq!(blamed(20, check).await.0, [0]);
}

#[tokio::test]
async fn an_error_in_one_file_that_another_patch_causes_is_that_patchs() {
    assert_eq!(blamed(20, |tree| tree.contains(&12).then(|| traceback(3, "TypeError: None"))).await.0, [12]);
}

#[tokio::test]
async fn patches_that_fail_by_themselves_are_found_though_the_check_says_nothing() {
    let (found, runs) = blamed(200, |tree| [3, 77, 199].iter().any(|bad| tree.contains(bad)).then(String::new)).await;
    assert_eq!(found, [3, 77, 199]);
    assert!(runs <= 30, "{runs} checks");
}

#[tokio::test]
async fn a_bad_patch_beside_a_migration_is_found_by_leaving_it_out() {
    let check: Check = |tree| {
        half_done(&tree.iter().filter(|patch| **patch != 9).map(|patch| patch - usize::from(*patch > 9)).collect(), 26)
            .or_else(|| tree.contains(&9).then(|| "1 test failed".into()))
    };
    assert_eq!(blamed(27, check).await.0, [9]);
}

#[tokio::test]
async fn none_is_blamed_where_they_pass_only_together_and_the_failure_names_no_file() {
    let silent: Check = |tree| (!tree.is_empty()).then(String::new);
    let vague: Check = |tree| half_done(tree, 200).or_else(|| (!tree.is_empty()).then(|| "1 test failed".into()));
    for (count, check) in [(200, silent), (3, silent), (200, vague)] {
        let (found, runs) = blamed(count, check).await;
        assert!(found.is_empty() && runs <= 30, "{found:?} after {runs} checks");
    }
}

#[tokio::test]
async fn a_library_that_crashes_on_what_one_caller_passes_is_not_blamed_for_it() {
    let one_bad_caller: Check = |tree| tree.contains(&12).then(|| traceback(0, "TypeError: None"));
    assert_eq!(inquire(20, one_bad_caller, true).await.0, [12]);

    let fails_for_any_caller: Check = |tree| (tree.len() > 1).then(|| traceback(0, "TypeError: None"));
    assert_eq!(inquire(20, fails_for_any_caller, true).await.0, [0]);

    let fails_by_itself: Check = |tree| tree.contains(&0).then(|| traceback(0, "SyntaxError: oops"));
    assert_eq!(inquire(20, fails_by_itself, true).await, (vec![0], 3));
}

#[tokio::test]
async fn a_function_that_every_caller_misses_is_the_librarys_fault_and_one_that_one_misses_is_its_own() {
    fn missed_by(caller: &usize) -> String {
        format!("TypeError: Library.from is not a function\n    at first (m{caller}.py:2:36)\n")
    }
    assert_eq!(inquire(20, |tree| tree.range(1..).next().map(missed_by), true).await.0, [0]);
    assert_eq!(inquire(20, |tree| tree.get(&7).map(missed_by), true).await.0, [7]);
}
