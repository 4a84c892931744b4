//! The nightly trend and the queue's progress.

use indicatif::DecimalBytes;
use maud::{Markup, html};
use racewit_report::words::count;
use racewit_report::{printable, spelling};

use super::ago;
use crate::store::Night;
use crate::web::api::Status;

/// The chart's units: the width of a night, the height of the tallest bar, and the room above it.
const SLOT: usize = 34;
const TALLEST: u64 = 64;
const HEADROOM: u64 = 40;

pub fn overview(status: &Status) -> Markup {
    html! {
        div #overview data-live {
            @for trouble in &status.troubles { p.trouble { (printable(trouble)) } }
            (trend(&status.nights))
            (queue(status))
        }
    }
}

fn trend(nights: &[Night]) -> Markup {
    let most = nights.iter().map(|night| night.traces.max(night.racy)).max().unwrap_or_default().max(1);
    let floor = HEADROOM + TALLEST;
    html! {
        section #trend.card {
            header {
                h3 { "Traces a night" }
                p.legend {
                    span.swatch.racy {} "with a finding " span.swatch {} "without "
                    b.new { "+" } "new " b.regressed { "↺" } "regressed " b.fixed { "✓" } "fixed"
                }
            }
            svg viewBox={ "0 0 " (nights.len() * SLOT) " " (floor + 18) } role="img" aria-label="Traces and findings by night" {
                @for (index, night) in nights.iter().enumerate() {
                    @let (left, middle) = (index * SLOT + 4, index * SLOT + SLOT / 2);
                    @let [all, racy] = [night.traces, night.racy].map(|traces| (traces * TALLEST).div_ceil(most));
                    @let marks = [("new", "+", night.new), ("regressed", "↺", night.regressed), ("fixed", "✓", night.fixed)];
                    g {
                        title {
                            (night.date) ": " (count(night.traces, "trace")) ", " (night.racy) " with a finding; "
                            (night.new) " new, " (night.regressed) " regressed, " (night.fixed) " fixed"
                        }
                        rect x=(left) y=(floor - all.max(1)) width=(SLOT - 8) height=(all.max(1)) rx="2" {}
                        rect.racy x=(left) y=(floor - racy) width=(SLOT - 8) height=(racy) rx="2" {}
                        @for (row, (class, sign, number)) in (0..).zip(marks.iter().filter(|mark| mark.2 > 0)) {
                            text class={ "mark " (class) } x=(middle) y=(floor - all - 4 - 12 * row) { (sign) (number) }
                        }
                        @if (nights.len() - 1 - index).is_multiple_of(2) {
                            text.date x=(middle) y=(floor + 14) { (night.date.get(5..).unwrap_or_default()) }
                        }
                    }
                }
            }
        }
    }
}

fn queue(Status { queue, running, nights, .. }: &Status) -> Markup {
    const MOST_JOBS: usize = 4;
    let (waiting, tonight) = (queue.inbox + queue.queued, nights.last().map_or(0, |night| night.traces));
    html! {
        section #queue.card {
            header {
                h3 { "Queue" }
                @if waiting > 0 { p { (count(waiting, "trace")) " to go" } } @else { p.good { "up to date" } }
            }
            @if waiting > 0 { progress value=(tonight) max=(tonight + waiting) {} }
            dl {
                dt { "Latest trace" } dd { @if let Some(time) = queue.last_trace { (ago(time)) } @else { "none yet" } }
                dt { "Checked" } dd { (count(queue.done, "trace")) }
                dt { "Set aside" }
                dd { @if queue.set_aside > 0 { a.doubtful href="/traces?status=set-aside" { (count(queue.set_aside, "trace")) } } @else { "none" } }
                dt { "Kept" } dd { (DecimalBytes(queue.stored_bytes)) }
            }
            ul {
                @for job in running.iter().take(MOST_JOBS) {
                    li { (spelling(job.activity).replace('-', " ")) " " code { (printable(&job.trace)) } span.aside { (job.seconds) " s" } }
                }
                @if running.len() > MOST_JOBS { li.aside { "and " (running.len() - MOST_JOBS) " more" } }
            }
        }
    }
}
