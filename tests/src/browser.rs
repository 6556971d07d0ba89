//! Real Chromium, driven through chromedriver.

use std::{fs, path::PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{Process, RUNTIME, Sandbox, free_port, wait_for, wait_until};

pub struct Browser {
    session: String,
    _driver: Process,
    /// Its folder takes the downloads.
    place: Sandbox,
}

fn command(method: Method, url: &str, body: Option<Value>) -> Result<Value, String> {
    RUNTIME.block_on(async {
        let request = muster_service::http_client(url).build().unwrap().request(method, url);
        let response = body.iter().fold(request, |request, body| request.json(body)).send().await;
        let response = response.map_err(|error| error.to_string())?;
        let is_success = response.status().is_success();
        let value = response.json::<Value>().await.map_err(|error| error.to_string())?["value"].take();
        if is_success { Ok(value) } else { Err(value["message"].to_string()) }
    })
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const END: &str = "\u{e010}";

    pub fn open(address: &str) -> Self {
        let place = Sandbox::default().set("PATH", std::env::var_os("PATH").unwrap());
        let port = free_port();
        let driver = Process::start(place.command("chromedriver").arg(format!("--port={port}")));
        let url = format!("http://127.0.0.1:{port}");
        wait_until("chromedriver", || command(Method::GET, &format!("{url}/status"), None).is_ok());
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1600";
        let flags = flags.split(' ').chain(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted =
            json!({"goog:chromeOptions": {"args": Vec::from_iter(flags)}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started =
            command(Method::POST, &format!("{url}/session"), Some(json!({"capabilities": {"alwaysMatch": wanted}})));
        let session = format!("{url}/session/{}", started.unwrap()["sessionId"].as_str().unwrap());
        let browser = Self { session, _driver: driver, place };
        let downloads = json!({"behavior": "allow", "downloadPath": browser.place.path("")});
        browser.devtools("Browser.setDownloadBehavior", downloads);
        browser.go(address);
        // A test that went on sooner could replace the address before the page has taken its token.
        let is_open =
            "location.protocol != 'data:' && document.readyState == 'complete' && !location.hash.startsWith('#token=')";
        wait_until("the page to open", || browser.value(is_open) == true);
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        command(Method::POST, &format!("{}/{path}", self.session), Some(body))
    }

    pub fn go(&self, address: &str) {
        self.post("url", json!({"url": address})).unwrap();
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.value(&format!("document.querySelectorAll({}).length", json!(selector))).as_u64().unwrap()
    }

    /// Waits until the page shows all of `parts`, and gives all that it shows.
    pub fn shows(&self, parts: &[&str]) -> String {
        wait_for(&format!("the page to show {parts:?}"), || {
            let text = self.value("document.body.innerText").as_str()?.to_owned();
            parts.iter().all(|part| text.contains(part)).then_some(text)
        })
    }

    /// Tries again while the element is missing, or is drawn anew between finding it and using it.
    fn act(&self, xpath: &str, action: &str, body: Value) {
        wait_for(xpath, || {
            let found = self.post("element", json!({"using": "xpath", "value": xpath})).ok()?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.post(&format!("element/{element}/{action}"), body.clone()).ok()
        });
    }

    /// Clicks the button or link with this text.
    pub fn click(&self, text: &str) {
        self.act(
            &format!("(//button[not(@disabled or @hidden)]|//a|//summary)[normalize-space()='{text}']"),
            "click",
            json!({}),
        );
    }

    /// Types into the element with this name, id or label.
    pub fn fill(&self, name: &str, text: &str) {
        self.act(
            &format!("//*[@name='{name}' or @id='{name}' or @aria-label='{name}']"),
            "value",
            json!({"text": text}),
        );
    }

    /// The same, in place of what it holds.
    pub fn replace(&self, name: &str, text: &str) {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.fill(name, &format!("{SELECT_ALL_AND_DELETE}{text}"));
    }

    /// Chooses the option with this text, in the menu with this label.
    pub fn choose(&self, label: &str, text: &str) {
        self.act(&format!("//select[@aria-label='{label}']/option[.='{text}']"), "click", json!({}));
    }

    /// Drags files or folders from the desktop onto the element of this selector.
    pub fn drop_on(&self, selector: &str, paths: &[PathBuf]) {
        wait_until(selector, || self.count(selector) > 0);
        let place = self.value(&format!("document.querySelector({}).getBoundingClientRect()", json!(selector)));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 10.0);
        let data = json!({"items": [], "files": paths, "dragOperationsMask": 1});
        for stage in ["dragEnter", "dragOver", "drop"] {
            self.devtools("Input.dispatchDragEvent", json!({"type": stage, "x": x, "y": y, "data": data}));
        }
    }

    /// Clicks the button with this text, and gives the file of this name once that is saved.
    pub fn download(&self, text: &str, name: &str) -> Vec<u8> {
        self.click(text);
        wait_for(name, || fs::read(self.place.path(name)).ok().filter(|bytes| !bytes.is_empty()))
    }

    /// Presses the mouse on the element at `xpath` and lets go, `times` over, with this many milliseconds between each.
    pub fn press_mouse(&self, xpath: &str, times: usize, milliseconds: u64) {
        let element = wait_for(xpath, || self.post("element", json!({"using": "xpath", "value": xpath})).ok());
        let pause = json!({"type": "pause", "duration": milliseconds});
        let click = [
            json!({"type": "pointerDown", "button": 0}),
            pause.clone(),
            json!({"type": "pointerUp", "button": 0}),
            pause,
        ];
        let mut strokes = vec![json!({"type": "pointerMove", "origin": element, "x": 0, "y": 0})];
        strokes.extend(std::iter::repeat_n(click, times).flatten());
        self.post("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": strokes}]})).unwrap();
    }

    pub fn reload(&self) {
        self.post("refresh", json!({})).unwrap();
    }

    /// Sends a command of the DevTools protocol, such as one that emulates a phone.
    pub fn devtools(&self, name: &str, parameters: Value) {
        self.post("goog/cdp/execute", json!({"cmd": name, "params": parameters})).unwrap();
    }

    /// Presses a key wherever the focus is.
    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.post("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).unwrap();
    }

    /// Presses Tab until `expression` holds of the focused element, `it`.
    pub fn tab_to(&self, expression: &str) {
        wait_until(expression, || {
            self.press(Self::TAB);
            self.value(&format!("((it) => {expression})(document.activeElement)")) == true
        });
    }

    /// Uncaught errors, failed requests and breaches of the page's policy, since the last call.
    pub fn errors(&self) -> Value {
        self.post("se/log", json!({"type": "browser"})).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let shown = self.post("execute/sync", json!({"script": "return document.body.innerText", "args": []}));
            eprintln!("the page shows {shown:?}\n{:?}", self.post("se/log", json!({"type": "browser"})));
        }
        let _ = command(Method::DELETE, &self.session, None);
    }
}
