//! Headless Chromium, driven over the DevTools protocol through a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(120);
const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// The program is `$CHROMIUM`, or else `chromium` on the path.
    pub fn start() -> Browser {
        let profile = tempfile::tempdir().unwrap();
        // Chromium takes its pipe as descriptors 3 and 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, messages) = channel();
        let replies = BufReader::new(process.stdout.take().unwrap()).split(0).map_while(Result::ok);
        std::thread::spawn(move || {
            replies
                .map(|bytes| serde_json::from_slice(&bytes).unwrap())
                .all(|message| sender.send(message).is_ok())
        });
        let mut browser = Browser {
            process,
            messages,
            session: None,
            last_id: 0,
            events: Vec::new(),
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        );
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    pub fn open(&mut self, path: &str) {
        self.visit(&format!("file://{path}"));
    }

    pub fn visit(&mut self, url: &str) {
        self.follow(|browser| drop(browser.call("Page.navigate", json!({"url": url}))));
    }

    /// Does something that leads to another page, and waits for that.
    pub fn follow(&mut self, act: impl FnOnce(&mut Browser)) {
        self.events.clear();
        act(self);
        while self.events_named(&["Page.loadEventFired"]).next().is_none() {
            let event = self.receive();
            self.events.push(event);
        }
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // If Chromium has gone, `receive` says what to do about it.
        let _ = self.process.stdin.as_mut().unwrap().write_all(format!("{command}\0").as_bytes());
        loop {
            let message = self.receive();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    fn receive(&self) -> Value {
        let message = self.messages.recv_timeout(PATIENCE);
        message.expect("Chromium does not answer; run .ci/install-servers, or set CHROMIUM")
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let reply =
            self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].clone()
    }

    /// Until the expression is true.
    pub fn wait_until(&mut self, expression: &str) {
        let start = std::time::Instant::now();
        while self.evaluate(expression) != true {
            assert!(
                start.elapsed() < PATIENCE,
                "{expression} stays false in {}",
                self.text("body")
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// What the first such element shows.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector('{selector}').innerText"));
        text.as_str().unwrap().to_owned()
    }

    pub fn resize(&mut self, [width, height]: [u32; 2]) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// A key such as `Enter` or `Shift+ArrowLeft`.
    pub fn press(&mut self, key: &str) {
        let (modifiers, key) = key.strip_prefix("Shift+").map_or((0, key), |key| (8, key));
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "modifiers": modifiers, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn fill(&mut self, selector: &str, text: &str) {
        self.click(selector);
        self.call("Input.insertText", json!({"text": text}));
    }

    /// With the mouse, so that a hidden or covered element is missed.
    pub fn click(&mut self, selector: &str) {
        self.drag(selector, [0.5; 2]);
    }

    /// Between two shares of the element's width.
    pub fn drag(&mut self, selector: &str, [from, to]: [f64; 2]) {
        let found = self.evaluate(&format!(
            "{{ const it = document.querySelector('{selector}'); it.scrollIntoView();
               const box = it.getClientRects()[0];
               [box.x + box.width * {from}, box.x + box.width * {to}, box.y + box.height / 2] }}"
        ));
        for (kind, x) in [("mousePressed", 0), ("mouseMoved", 1), ("mouseReleased", 1)] {
            let event = json!({"type": kind, "x": found[x], "y": found[2], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Everything in the console since the page was opened, breaches of its policy included.
    pub fn console(&self) -> Vec<String> {
        let kinds = ["Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"];
        self.events_named(&kinds).map(Value::to_string).collect()
    }

    /// The addresses asked for since the page was opened, its own included.
    pub fn requests(&self) -> Vec<String> {
        let sent = self.events_named(&["Network.requestWillBeSent"]);
        let urls = sent.map(|sent| sent["request"]["url"].as_str().unwrap().to_owned());
        urls.filter(|url| !url.starts_with("data:")).collect()
    }

    fn events_named<'a>(&'a self, methods: &'a [&str]) -> impl Iterator<Item = &'a Value> {
        let named =
            self.events.iter().filter(|event| methods.iter().any(|name| event["method"] == *name));
        named.map(|event| &event["params"])
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
