//! The report as JUnit XML: a test case for the run, and one for each finding.

use maud::{Markup, PreEscaped, html as xml};
use racewit_findings::{Finding, Report, Verdict};

use crate::printable::printable;
use crate::{story, text};

/// A confirmed finding is a failure. What is left open is an error, as it is in the exit status.
pub(crate) fn suites(report: &Report) -> String {
    let findings: Vec<&Finding> =
        report.findings.iter().filter(|found| found.verdict != Verdict::Ordered).collect();
    let open =
        |verdict| findings.iter().filter(|found| found.verdict == verdict && !found.suppressed).count();
    let (tests, failures, undecided) =
        (findings.len() + 1, open(Verdict::Confirmed), open(Verdict::Undecided));
    let (errors, skipped) =
        (undecided + usize::from(!report.gaps.is_empty()), findings.len() - failures - undecided);
    let document = xml! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="racewit" tests=(tests) failures=(failures) errors=(errors) {
            testsuite name="racewit" tests=(tests) failures=(failures) errors=(errors) skipped=(skipped) {
                "\n"
                testcase classname="racewit" name="the whole run was checked" {
                    @if !report.gaps.is_empty() {
                        error type="unchecked" message=(printable(&report.gaps.join("; "))) {}
                    }
                    system-out { (text::summary(report, false)) }
                }
                "\n"
                @for finding in findings { (case(finding)) "\n" }
            }
        }
        "\n"
    };
    document.into_string()
}

fn case(finding: &Finding) -> Markup {
    let (kind, title) = (story::spelling(finding.kind), printable(&story::title(finding)).into_owned());
    let (body, name) = (text::finding(finding, false), format!("{}: {title}", printable(&finding.id)));
    xml! {
        testcase classname={ "racewit." (kind) } name=(name) {
            @match finding.verdict {
                _ if finding.suppressed => skipped message=(story::excuse(finding)) {},
                Verdict::Confirmed => failure type=(kind) message=(title) { (body) },
                Verdict::Undecided => error type="undecided" message=(title) { (body) },
                Verdict::Candidate | Verdict::Ordered => skipped message="not confirmed" { (body) },
            }
        }
    }
}
