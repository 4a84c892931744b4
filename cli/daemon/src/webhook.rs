//! Announces new and regressed races, in order and at least once.

use std::time::Duration;

use racewit_report::{printable, title, words};
use serde_json::json;

use crate::daemon::Daemon;
use crate::{Error, Result, client};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn announce(daemon: &Daemon) {
    let mut delay = FIRST_DELAY;
    while daemon.pause(delay) {
        let trouble = send_all(daemon).err();
        delay = if trouble.is_some() { LONGEST_DELAY.min(delay * 2) } else { FIRST_DELAY };
        daemon.report("webhook", trouble);
    }
}

/// Without a webhook events count as sent, so that adding one later does not flood it.
fn send_all(daemon: &Daemon) -> Result<()> {
    while !daemon.is_stopping() {
        let Some((number, event, entry)) = daemon.store().next_unsent()? else { break };
        if let Some(url) = daemon.settings.webhook.as_ref().filter(|_| entry.suppression.is_none()) {
            let (finding, title) = (&entry.finding, title(&entry.finding));
            let text = format!(
                "racewit: {event}: {title} in {} [{}]",
                words::file_name(&finding.program),
                finding.id
            );
            // Source lines and values stay behind the token.
            let body = json!({
                "delivery": number,
                "event": event,
                "text": for_chat(&text),
                "finding": {
                    "id": finding.id, "kind": finding.kind, "title": title, "program": finding.program,
                    "count": entry.count, "first_seen": entry.first_seen,
                },
            });
            post(url, &body.to_string())?;
        }
        daemon.store().mark_sent(number)?;
    }
    Ok(())
}

/// Chat services make links and mentions of what stands in angle brackets.
fn for_chat(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")
}

fn post(url: &str, body: &str) -> Result<()> {
    let request = client::agent(url)?.post(url).config().timeout_global(Some(TIMEOUT)).build();
    let problem = match request.content_type("application/json").send(body) {
        Ok(response) if response.status().is_success() => return Ok(()),
        Ok(response) => response.status().to_string(),
        Err(error) => error.to_string(),
    };
    Err(Error::Io(std::io::Error::other(format!("the webhook failed, and will be tried again: {problem}"))))
}
