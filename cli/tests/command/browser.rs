//! Drives headless Chromium with real key presses and mouse events. It speaks the DevTools protocol
//! over a pipe, so no port is opened.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{is_root, tool};

/// Without the cache, Back loads the page again, and the browser refills its search box.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe \
    --disable-features=BackForwardCache";
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// One tab. Any exception in its page fails the test. Expressions can use what `drive_page.js` defines.
pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    has_loaded: bool,
    _profile: TempDir,
}

impl Browser {
    /// Gives nothing where Chromium is not installed.
    pub fn open(page: &Path) -> Option<Self> {
        let program = tool(&["chromium", "chromium-browser", "google-chrome"])?;
        let profile = TempDir::new().unwrap();
        // Chromium reads commands from descriptor 3, and answers on 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null"#, program])
            .args(FLAGS.split(' ').chain(is_root().then_some("--no-sandbox")))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (answers, (sender, messages)) =
            (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            let mut texts = answers.split(0).map_while(Result::ok);
            texts.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut it =
            Self { process, messages, session: None, has_loaded: false, _profile: profile };
        let tab = it.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            it.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        it.session = Some(attached["sessionId"].clone());
        it.call("Page.enable", json!({}));
        it.call("Runtime.enable", json!({}));
        it.call(
            "Page.addScriptToEvaluateOnNewDocument",
            json!({"source": include_str!("drive_page.js")}),
        );
        it.set_width(1200);
        it.go_to(page);
        Some(it)
    }

    #[track_caller]
    fn receive(&mut self) -> Value {
        let message = self.messages.recv_timeout(LONGEST_SILENCE).expect("Chromium answers");
        assert_ne!(message["method"], "Runtime.exceptionThrown", "{message}");
        self.has_loaded |= message["method"] == "Page.loadEventFired";
        message
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut command = json!({"id": 1, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        let commands = self.process.stdin.as_mut().unwrap();
        commands.write_all(format!("{command}\0").as_bytes()).unwrap();
        loop {
            let message = self.receive();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{command}: {message}");
                return message["result"].clone();
            }
        }
    }

    fn load(&mut self, method: &str, params: Value) {
        self.has_loaded = false;
        self.call(method, params);
        while !self.has_loaded {
            self.receive();
        }
        self.get("settled()");
    }

    pub fn go_to(&mut self, page: &Path) {
        self.load("Page.navigate", json!({"url": format!("file://{}", page.display())}));
    }

    pub fn go_back(&mut self) {
        let history = self.call("Page.getNavigationHistory", json!({}));
        let earlier = &history["entries"][history["currentIndex"].as_u64().unwrap() as usize - 1];
        self.load("Page.navigateToHistoryEntry", json!({"entryId": earlier["id"]}));
    }

    pub fn set_width(&mut self, width: u32) {
        let metrics =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// `light` or `dark`.
    pub fn set_theme(&mut self, theme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": theme}]);
        self.call("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    #[track_caller]
    pub fn get(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].clone()
    }

    #[track_caller]
    pub fn shows(&mut self, expression: &str, expected: Value) {
        assert_eq!(self.get(expression), expected, "{expression}");
    }

    /// Moves the mouse to the middle of an element, and gives that point.
    #[track_caller]
    pub fn hover(&mut self, element: &str) -> Value {
        let mut event = self.get(&format!("middleOf({element})"));
        event["type"] = "mouseMoved".into();
        self.call("Input.dispatchMouseEvent", event.clone());
        self.get("settled()");
        event
    }

    #[track_caller]
    pub fn click(&mut self, element: &str) {
        let at = self.hover(element);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": at["x"], "y": at["y"], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Drags across an element, between two shares of its width.
    pub fn drag(&mut self, element: &str, [from, to]: [f64; 2]) {
        let y = self.hover(element)["y"].clone();
        for (kind, share) in [("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            let x = self.get(&format!(
                "((it) => it.x + {share} * it.width)({element}.getBoundingClientRect())"
            ));
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    #[track_caller]
    pub fn tap(&mut self, element: &str) {
        let at = self.get(&format!("middleOf({element})"));
        self.call("Input.dispatchTouchEvent", json!({"type": "touchStart", "touchPoints": [at]}));
        self.call("Input.dispatchTouchEvent", json!({"type": "touchEnd", "touchPoints": []}));
        self.get("settled()");
    }

    /// Presses keys, whose names are separated by spaces.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                _ => (0, ""),
            };
            for kind in ["keyDown", "keyUp"] {
                let event =
                    json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }

    pub fn search(&mut self, text: &str) {
        self.click("one('input')");
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.process.kill();
        }
        // Waiting closes the pipe, and Chromium then exits.
        let _ = self.process.wait();
    }
}
