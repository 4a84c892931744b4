//! Headless Chromium, driven through ChromeDriver. It resolves no name but `localhost`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Running;

const PATIENCE: Duration = Duration::from_secs(60);
/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    agent: ureq::Agent,
    session: String,
    _driver: Running,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Browser {
        const STARTED: &str = "started successfully on port ";
        let profile = TempDir::with_prefix("racewit-browser-").unwrap();
        let mut driver = Running::start(Command::new("chromedriver").arg("--port=0"));
        driver.await_output(STARTED);
        let port: String =
            driver.output().split(STARTED).nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();

        let data = format!("--user-data-dir={}", profile.path().display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
            "--window-size=1200,900",
            &data,
        ];
        // Chromium refuses to start its sandbox as root.
        flags.extend((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut browser = Browser {
            agent: config.timeout_global(Some(2 * PATIENCE)).build().into(),
            session: format!("http://127.0.0.1:{port}"),
            _driver: driver,
            _profile: profile,
        };
        let wishes = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let session = browser.post("session", wishes);
        browser.session += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Loads a page, and waits until it has.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    /// Runs the body of a JavaScript function, and gives what it returns.
    #[track_caller]
    pub fn eval(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    /// Waits until a JavaScript expression is true.
    #[track_caller]
    pub fn await_true(&self, expression: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.eval(&format!("return Boolean({expression})")) != true {
            assert!(Instant::now() < deadline, "never true: {expression}\n{:#?}", self.texts("body"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The text of each element that a CSS selector matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            format!("return [...document.querySelectorAll({})].map(e => e.textContent)", json!(selector));
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("element/{}/click", self.find(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(&format!("element/{}/value", self.find(selector)), json!({"text": text}));
    }

    pub fn download_to(&self, folder: &Path) {
        self.devtools("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": folder}));
    }

    pub fn prefer_dark(&self, dark: bool) {
        let scheme = json!({"name": "prefers-color-scheme", "value": if dark { "dark" } else { "light" }});
        self.devtools("Emulation.setEmulatedMedia", json!({"features": [scheme]}));
    }

    #[track_caller]
    fn find(&self, selector: &str) -> String {
        let element = self.post("element", json!({"using": "css selector", "value": selector}));
        element[ELEMENT].as_str().unwrap().to_owned()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let mut response =
            self.agent.post(format!("{}/{path}", self.session)).send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.agent.delete(&self.session).call().ok();
    }
}
