use super::*;

const FILES: [&str; 7] =
    ["shop/cart.py", "shop/money.py", "tests/test_cart.py", "check.py", "web/app.js", "web/cart.js", "src/lib.rs"];

fn of_kind(kind: Kind, printed: &str) -> Vec<String> {
    let complaints = read(printed, &KnownFiles::new("", FILES.map(String::from)));
    complaints
        .iter()
        .filter(|complaint| complaint.kind == kind)
        .filter_map(|complaint| complaint.file.clone())
        .collect()
}

#[test]
fn an_error_lies_in_the_innermost_frame_of_the_repository() {
    let python = "Traceback (most recent call last):\n  File \"check.py\", line 1, in <module>\n    import shop.cart\n  \
        File \"shop/cart.py\", line 2, in <module>\n    assert money\n  File \"shop/money.py\", line 9, in parse\n    loads(x)\n  \
        File \"/usr/lib/python3/json/cart.py\", line 3, in loads\n    raise Bad\njson.Bad: no";
    let collecting = "____ ERROR collecting tests/test_cart.py ____\ntests/test_cart.py:1: in <module>\n    import shop.cart\n\
        shop/cart.py:2: in <module>\n    import money\nE     File \"shop/money.py\", line 3\nE       def (\nE           ^\n\
        E   SyntaxError: invalid syntax\n==== short test summary info ====\nERROR tests/test_cart.py";
    let long = "____ test_total ____\n    def test_total():\n        assert x\n>       assert total()\n\ntests/test_cart.py:5: \n_ _ _ _\n\
        shop/cart.py:4: in total\n    return add()\n_ _ _ _\n>       return oops\nE       NameError: name 'oops' is not defined\n\n\
        shop/money.py:7: NameError\n==== warnings summary ====\n  shop/cart.py:1: DeprecationWarning: old";
    for printed in [
        python,
        collecting,
        long,
        "shop/money.py:3:1: F821 undefined name",
        "E   NameError: no\n../shop/money.py:5: NameError",
        "\x1b[1mmoney.py\x1b[0m:3: error: no",
    ] {
        assert_eq!(of_kind(Kind::Located, printed), ["shop/money.py"], "{printed}");
        assert_eq!(of_kind(Kind::Named, printed), [""; 0], "{printed}");
    }
    let syntax = "web/cart.js:3\nconst (\n      ^\n\nSyntaxError: Unexpected token\n    at wrap (node:internal/loader:1:2)\n    at Object.<anonymous> (web/app.js:1:1)";
    let thrown = "TypeError: f is not a function\n    at total (web/cart.js:3:9)\n    at web/app.js:2:1";
    let tap = "not ok 1 - total\n  error: 'x is not defined'\n  stack: |-\n    exports.f (web/cart.js:4:3)\n    web/app.js:1:1";
    for printed in [syntax, thrown, tap, "web/cart.js(3,1): error TS2304: Cannot find name 'x'."] {
        assert_eq!(of_kind(Kind::Located, printed), ["web/cart.js"], "{printed}");
    }
    assert_eq!(
        of_kind(Kind::Located, "warning: unused\n --> web/app.js:1:1\nerror[E0425]: no\n --> src/lib.rs:2:5"),
        ["src/lib.rs"]
    );
}

#[test]
fn a_failed_assertion_does_not_accuse_its_test() {
    let printed = "tests/test_cart.py F\n____ test_total ____\n>       assert money.add() == 3\nE       assert 4 == 3\n\n\
        tests/test_cart.py:5: AssertionError\n==== short test summary info ====\nFAILED tests/test_cart.py::test_total";
    assert_eq!(of_kind(Kind::FailedTest, printed), ["tests/test_cart.py"]);
    assert!(of_kind(Kind::Located, printed).is_empty() && of_kind(Kind::Named, printed).is_empty());

    let unparsed =
        "E     File \"tests/test_cart.py\", line 28\nE       assert first(\nE   SyntaxError: '(' was never closed";
    assert_eq!(of_kind(Kind::Located, unparsed), ["tests/test_cart.py"]);
}

#[test]
fn a_line_names_a_file_by_its_path_or_as_a_module() {
    let asserted = "Traceback (most recent call last):\n  File \"check.py\", line 4, in <module>\nAssertionError: shop.money is wrong";
    for printed in ["./shop/money.py:BUG", "money.py is wrong.", "FAIL shop.money", asserted] {
        assert_eq!(of_kind(Kind::Named, printed), ["shop/money.py"], "{printed}");
    }
    assert!(of_kind(Kind::Named, "cart is wrong").is_empty(), "two files have that name");
}

#[test]
fn a_failed_import_says_which_name_a_module_lacks() {
    let printed = "  File \"shop/cart.py\", line 1, in <module>\nImportError: cannot import name 'add' from 'shop.money' (shop/money.py)";
    let complaints = read(printed, &KnownFiles::new("", FILES.map(String::from)));
    assert_eq!(complaints[0].missing, Some(("shop/money.py".into(), "add".into())));
}
