//! The web page, in headless Chromium.

use racewit_tests::daemon::eventually;
use racewit_tests::{Browser, Build, Fixture, Folder};

use crate::{submit, text, with_finding};

const MARKUP: &str = r#"</textarea></script><img src=x onerror="document.title='taken'">"#;
/// The page's own are its script and its icon.
const INJECTED: &str = "document.querySelectorAll('img, script, a[href^=javascript]').length";

fn hostile_program() -> Fixture {
    let source = format!(
        "#include <thread>
         template <class T> struct img {{ static inline int src; bool operator<(int) {{ return src++; }} }}; // {MARKUP}
         struct script;
         int main() {{ std::thread other([] {{ img<script>() < 1; }}); img<script>() < 2; other.join(); }}"
    );
    Fixture { name: "<img src=x>.cpp".into(), source }
}

#[test]
fn findings_are_filtered_opened_accepted_and_downloaded() {
    let folder = Folder::with_app(&hostile_program(), Build::Gcc(0));
    let (daemon, _) = with_finding(&folder, &[]);
    folder.record(&[]).exits(0);
    std::fs::rename(folder.path("trace.bin"), folder.path("<img src=x>.trace")).unwrap();
    let label = format!("job={MARKUP}");
    submit(&folder, &["<img src=x>.trace", "--label", &label]).exits(0);
    let findings = daemon.drain();
    let id = text(findings.iter().find(|found| text(found, "program").ends_with("app")).unwrap(), "id");

    let browser = Browser::start();
    browser.download_to(&folder.path(""));
    let shows = |selector: &str, count: usize| {
        browser.await_true(&format!("document.querySelectorAll('{selector}').length == {count}"));
        assert_eq!(browser.eval(&format!("return {INJECTED}")), 2);
    };
    browser.open(&daemon.url);
    shows("#unlock:not([hidden])", 1);
    browser.type_into("[name=token]", "wrong\n");
    browser.await_true("document.querySelector('#alert').textContent.includes('token')");
    browser.type_into("[name=token]", &format!("{}\n", daemon.token));
    shows("#list tbody tr", 2);

    browser.type_into("[name=q]", "operator<\n");
    shows("#list tbody tr", 1);
    assert!(browser.texts("#list")[0].contains("<img src=x>.cpp:2"));
    browser.click("#list a.title");
    shows("#accept", 1);
    assert!(browser.texts(".source").concat().contains(MARKUP) && browser.texts("#bug")[0].contains(MARKUP));
    assert!(!browser.texts(".timeline").is_empty());
    assert_eq!(browser.texts("#occurrences .label"), [label]);

    browser.type_into("[name=note]", MARKUP);
    browser.type_into("[name=bug]", "javascript:alert(1)");
    browser.click("#accept button");
    shows("#summary .badge.accepted", 1);
    assert_eq!(browser.texts("#summary q"), [MARKUP]);
    assert_eq!(daemon.json(&format!("/api/findings/{id}"))["state"], "accepted");

    browser.click("#download");
    let witness = format!("{id}.witness");
    eventually("the witness is downloaded", || {
        folder.path(&witness).metadata().is_ok_and(|file| file.len() > 0)
    });
    folder.racewit(&["replay", &witness]).exits(0);

    browser.click("#occurrences .label");
    shows("#list tbody tr", 1);
    browser.click("#tiles .new");
    shows("#list .empty", 1);

    browser.eval("localStorage.clear()");
    browser.open(&format!("{}/traces#token={}", daemon.url, daemon.token));
    shows("#list tbody tr", 2);
    assert_eq!(browser.eval("return location.hash"), "");
}
