use super::*;

const PYTHON: [&str; 8] = [
    "src/shop/__init__.py",
    "src/shop/cart.py",
    "src/shop/json.py",
    "src/shop/pay/__init__.py",
    "src/shop/pay/card.py",
    "src/shop/pay/bank.py",
    "tests/helpers.py",
    "tests/test_cart.py",
];
const WEB: [&str; 6] =
    ["web/app.tsx", "web/cart.ts", "web/old.js", "web/ui/index.ts", "web/ui/button.tsx", "lib/money.ts"];

fn imports(importer: &str, source: &str) -> Vec<&'static str> {
    let mut project = Project::new(PYTHON.into_iter().chain(WEB));
    project.add_config("tsconfig.base.json", br#"{"compilerOptions": {"paths": {"@lib/*": ["lib/*"],}}} // shared"#);
    project.add_config("web/tsconfig.json", "\u{feff}{\"extends\": \"../tsconfig.base\"}".as_bytes());
    project.imports(importer, source.as_bytes()).into_iter().collect()
}

#[test]
fn python_imports_are_found_in_each_form() {
    for (source, expected) in [
        ("import shop.cart as c, os", &["src/shop/cart.py"][..]),
        ("from . import bank", &["src/shop/pay/bank.py"]),
        ("from . import RATE", &["src/shop/pay/__init__.py"]),
        ("from ..cart import *", &["src/shop/cart.py"]),
        ("from shop import (\r\n  cart as c,  # why\r\n  VERSION,\r\n)", &["src/shop/__init__.py", "src/shop/cart.py"]),
        ("def f():\n    from .bank import pay", &["src/shop/pay/bank.py"]),
        ("\u{feff}import shop.cart\nprint 'old'\ndef (", &["src/shop/cart.py"]),
        ("import json\nimport bank\nfrom .... import cart\nfrom . import card", &[]),
        ("'''\nimport shop.cart\n'''\n# import shop.cart", &[]),
    ] {
        assert_eq!(imports("src/shop/pay/card.py", source), expected, "{source}");
    }
    assert_eq!(imports("tests/test_cart.py", "import helpers, shop"), ["src/shop/__init__.py", "tests/helpers.py"]);
}

#[test]
fn javascript_and_typescript_imports_are_found_in_each_form() {
    for (source, expected) in [
        ("import {total} from './cart'; const a = <b>it's</b>", &["web/cart.ts"][..]),
        ("import type {Cart} from \"./cart.js\"", &["web/cart.ts"]),
        ("export * from './ui'", &["web/ui/index.ts"]),
        ("import './ui/button'", &["web/ui/button.tsx"]),
        ("const old = require('./old.js')", &["web/old.js"]),
        ("import old = require('./old')", &["web/old.js"]),
        ("await import(/* lazy */ `../lib/money`)", &["lib/money.ts"]),
        ("import money from '@lib/money'", &["lib/money.ts"]),
        ("import cart from 'cart'; // import './old'\nconst s = \"require('./old')\"; require(name)", &[]),
    ] {
        assert_eq!(imports("web/app.tsx", source), expected, "{source}");
    }
    assert_eq!(imports("web/cart.ts", "const n = <number>x; import './old'"), ["web/old.js"]);
}
