//! Finds the result of a poll, from the computed and the recorded readiness of what it watches.

use smallvec::SmallVec;

use super::progress::Obstacle;
use super::{Lookup, Resolution};
use crate::call_log::{EntryIndex, Payload, get_readiness_digest};
use crate::call_wait::CallWait;
use crate::channels::WRITABLE;
use crate::dependencies::Resource;
use crate::descriptors::DescriptionKind;
use crate::polling::{PollCall, ReadinessSource, Watch};

/// How many available results without a matching event are searched for one that has one. A loop that polls
/// with a timeout consumes them one by one, so this only bounds the time per call.
const MAX_READINESS_SCAN: usize = 64;

/// What the recording says of some watches in the present state.
struct Evidence {
    /// An available entry, which has a requested event if any has.
    entry: Option<EntryIndex>,
    /// Why there is no available entry with such an event.
    wait: Option<CallWait>,
}

/// Of several reasons, the one that gives the least evidence of an ordering counts.
fn get_rank(wait: &CallWait) -> u8 {
    match wait {
        CallWait::BlockedInRecording => 0,
        CallWait::BlockedInObject(_) => 1,
        CallWait::AwaitsRecordedCall { .. } => 2,
        CallWait::BeyondLookAhead => 3,
        CallWait::NotRecorded => 4,
    }
}

fn is_read(call: u16) -> bool {
    use syscalls::Sysno::{self, *};
    matches!(Sysno::new(call.into()), Some(read | readv | recvfrom | recvmsg | accept | accept4))
}

impl Lookup<'_> {
    /// Returns the events that entry `index` reports for `watch`.
    fn get_recorded_events(&self, index: EntryIndex, watch: &Watch) -> i32 {
        let Payload::Readiness(ready) = &self.log.get_entry(index).payload else { return 0 };
        watch.mask_events(
            ready.iter().filter(|(id, _)| *id == watch.get_id()).fold(0, |all, (_, events)| all | events),
        )
    }

    fn find_evidence(
        &self,
        digest: u64,
        can_repeat: bool,
        has_event: impl Fn(EntryIndex) -> bool,
    ) -> Evidence {
        let pending = self.progress.split_entries(self.log, digest).1.iter().take(MAX_READINESS_SCAN);
        let (mut without_event, mut obstacle) = (None, None);
        for &index in pending.filter(|index| {
            !self.progress.is_consumed(**index) && !self.progress.is_expired(self.log, **index)
        }) {
            match self.check_entry(index) {
                Ok(()) if has_event(index) => return Evidence { entry: Some(index), wait: None },
                // The start of a poll is evidence only for want of its completion.
                Ok(()) if without_event.is_none_or(|first| self.log.get_entry(first).result < 0) => {
                    without_event = Some(index)
                }
                Ok(()) => {}
                Err(found) => {
                    obstacle = Some(found);
                    break;
                }
            }
        }
        let repeated = || self.find_repeatable_entry(digest).filter(|index| can_repeat || !has_event(*index));
        Evidence {
            entry: without_event.or_else(repeated),
            wait: obstacle.map(|obstacle| self.explain_obstacle(obstacle)),
        }
    }

    /// Returns why a client without an available event is not ready.
    fn explain_idle_client(&self, watch: &Watch) -> CallWait {
        let resource = self.log.find_resource(Resource::Connection(watch.get_id()));
        match resource.and_then(|resource| self.progress.get_next_writer(self.log, resource)) {
            _ if resource.is_some_and(|resource| self.progress.has_diverged(self.log, resource)) => {
                CallWait::NotRecorded
            }
            // The recording reads from it without polling first.
            Some(next) if is_read(self.log.get_entry(next).call) => {
                self.explain_obstacle(Obstacle::EarlierWrite(next))
            }
            _ if self.log.is_complete => CallWait::BlockedInRecording,
            _ => CallWait::NotRecorded,
        }
    }

    /// With `is_timeout`, returns the result of the poll once its timeout has expired.
    pub(super) fn resolve_poll(&self, mut poll: PollCall, is_timeout: bool) -> Result<Resolution, CallWait> {
        poll.add_client_watches();
        let mut waits = SmallVec::<[CallWait; 4]>::new();
        let mut shared_entry = None;
        if let Some(digest) = poll.compute_recorded_digest() {
            let has_event =
                |index| poll.get_recorded_watches().any(|watch| self.get_recorded_events(index, watch) != 0);
            let evidence = self.find_evidence(digest, true, has_event);
            // Without evidence, the model cannot even say that these watches are not ready.
            let Some(entry) = evidence.entry else {
                return self.interrupt_call(false).ok_or(evidence.wait.unwrap_or(CallWait::NotRecorded));
            };
            shared_entry = Some(entry);
            waits.push(evidence.wait.unwrap_or(if self.log.is_complete {
                CallWait::BlockedInRecording
            } else {
                CallWait::NotRecorded
            }));
        }
        // For each ready watch: the entry that says so, the watch's index and its events.
        let mut ready: Vec<(Option<EntryIndex>, usize, i32)> = Vec::new();
        for (index, watch) in poll.watches.iter().enumerate() {
            let (entry, events) = match watch.source {
                ReadinessSource::Exact(events) => {
                    waits.extend(
                        watch
                            .description
                            .map(|_| CallWait::BlockedInObject("a poll of descriptors that are not ready")),
                    );
                    (None, events)
                }
                ReadinessSource::Recorded => {
                    (shared_entry, shared_entry.map_or(0, |entry| self.get_recorded_events(entry, watch)))
                }
                ReadinessSource::Client => {
                    let has_event = |entry| self.get_recorded_events(entry, watch) != 0;
                    let evidence = self.find_evidence(
                        get_readiness_digest(watch.get_id()),
                        !watch.is_edge_triggered(),
                        has_event,
                    );
                    waits.push(evidence.wait.unwrap_or_else(|| self.explain_idle_client(watch)));
                    (evidence.entry, evidence.entry.map_or(0, |entry| self.get_recorded_events(entry, watch)))
                }
            };
            ready.extend(poll.is_reported(watch, events).then_some((entry, index, events)));
        }
        self.select_batch(&poll, &mut ready);
        let wait = waits
            .into_iter()
            .max_by_key(get_rank)
            .unwrap_or(CallWait::BlockedInObject("a poll without descriptors"));
        if ready.is_empty() && !(is_timeout && self.can_time_out(&poll, shared_entry)) {
            return self.interrupt_call(true).ok_or(wait);
        }
        let events: Vec<(usize, i32)> = ready.iter().map(|&(_, index, events)| (index, events)).collect();
        let answer = poll.encode_answer(&events);
        let entries = ready.iter().filter_map(|(entry, ..)| *entry).chain(shared_entry).collect();
        let resolution = Resolution { entries, is_recorded: !ready.is_empty(), ..Resolution::new(answer) };
        self.request.can_store_outputs(&resolution.answer).then_some(resolution).ok_or(CallWait::NotRecorded)
    }

    /// Keeps the new events of clients that one recorded poll returned together, so that a schedule that
    /// follows the recording gets its batches. Any other client can be slower.
    fn select_batch(&self, poll: &PollCall, ready: &mut Vec<(Option<EntryIndex>, usize, i32)>) {
        let get_new_input = |entry: Option<EntryIndex>| {
            entry
                .filter(|entry| !self.progress.is_consumed(*entry))
                .map(|entry| self.log.get_entry(entry).input_index)
        };
        let first_input = ready.iter().filter_map(|(entry, ..)| get_new_input(*entry)).min();
        ready.retain(|&(entry, index, _)| {
            poll.watches[index].source != ReadinessSource::Client || get_new_input(entry) <= first_input
        });
        ready.sort_by_key(|&(entry, ..)| entry.unwrap_or(EntryIndex::MAX));
        ready.truncate(poll.get_max_event_count());
    }

    /// Whether all watches can stay unready for the whole timeout. A peer can be slow, but a timer cannot, and
    /// a connection is writable unless it is full.
    fn can_time_out(&self, poll: &PollCall, shared_entry: Option<EntryIndex>) -> bool {
        let has_timed_out = shared_entry.is_some_and(|entry| self.log.get_entry(entry).result == 0);
        poll.watches.iter().all(|watch| match watch.description.map(|description| description.kind) {
            Some(DescriptionKind::Timer) => has_timed_out,
            Some(DescriptionKind::Client) => watch.events & WRITABLE == 0 || watch.is_edge_triggered(),
            _ => true,
        })
    }
}
