//! Decodes `poll`, `select` and `epoll_wait` into the descriptions that they watch, and encodes their results.
//!
//! The readiness of an exact channel is computed. That of each client is a recorded result of its own. That
//! of all other watched descriptions together is one more recorded result, which also says which are not ready.

use std::hash::BuildHasher;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use libc::{EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLPRI};
use racewit_format::{Addr, Answer};
use rustc_hash::FxBuildHasher;
use syscalls::Sysno;

use crate::channels::READABLE;
use crate::commutation::add_readiness_dependencies;
use crate::dependencies::{Dependencies, DependencyKind, Resource};
use crate::descriptors::{Description, DescriptionKind, ObjectId};
use crate::epoll::{self, Epoll, Interest};
use crate::model::KernelModel;
use crate::request::Request;

/// Linux lets epoll instances nest to this depth (`EP_MAX_NESTS` + 1).
const MAX_NESTING: usize = 5;
/// The events that are reported without being requested. `poll` uses the same bits as `epoll`.
const UNMASKABLE: i32 = EPOLLERR | EPOLLHUP;
/// For each set of `select`: the event that it requests, and the events that satisfy it.
const SELECT_EVENTS: [(i32, i32); 3] =
    [(EPOLLIN, EPOLLIN | UNMASKABLE), (EPOLLOUT, EPOLLOUT | EPOLLERR), (EPOLLPRI, EPOLLPRI)];
const POLL_ENTRY_SIZE: usize = size_of::<libc::pollfd>();

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadinessSource {
    /// The model has computed these events.
    Exact(i32),
    Client,
    Recorded,
}

#[derive(Clone, Copy)]
pub(crate) struct Watch {
    /// `None` for a closed or negative number in a `poll`.
    pub description: Option<Description>,
    pub source: ReadinessSource,
    /// The requested events and epoll flags.
    pub events: i32,
    /// The user data for `epoll_wait`, and otherwise the descriptor number.
    data: u64,
}

impl Watch {
    pub fn get_id(&self) -> ObjectId {
        self.description.map(|description| description.id).unwrap_or_default()
    }

    pub fn mask_events(&self, events: i32) -> i32 {
        events & (self.events | UNMASKABLE)
    }

    pub fn is_edge_triggered(&self) -> bool {
        self.events & libc::EPOLLET != 0
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PollFamily {
    Poll,
    Select,
    Epoll,
}

/// A decoded call with `Role::Poll`.
pub(crate) struct PollCall<'a> {
    model: &'a KernelModel,
    request: &'a Request<'a>,
    family: PollFamily,
    epoll: Option<(ObjectId, &'a Epoll)>,
    /// For `epoll_wait`, this lacks the clients until `add_client_watches`.
    pub watches: Vec<Watch>,
}

/// Returns the timeout of a call with `Role::Poll`, unless it has none.
pub(crate) fn get_poll_timeout(request: &Request) -> Option<Duration> {
    let arguments = request.call.arguments;
    let from_milliseconds =
        |index: usize| u64::try_from(arguments[index] as i32).ok().map(Duration::from_millis);
    let from_pair = |index: usize, unit: u64| {
        let [seconds, fraction] = request.memory().get::<[u64; 2]>(Addr(arguments[index])).ok()?;
        Duration::from_secs(seconds).checked_add(Duration::from_nanos(fraction.saturating_mul(unit)))
    };
    match request.call.system_number()? {
        Sysno::poll => from_milliseconds(2),
        Sysno::ppoll => from_pair(2, 1),
        Sysno::select => from_pair(4, 1000),
        Sysno::pselect6 => from_pair(4, 1),
        Sysno::epoll_pwait2 => from_pair(3, 1),
        Sysno::epoll_wait | Sysno::epoll_pwait => from_milliseconds(3),
        _ => None,
    }
}

fn has_bit(set: &[u8], number: usize) -> bool {
    set.get(number / 8).is_some_and(|byte| byte >> (number % 8) & 1 != 0)
}

/// Returns `input` after the kernel has written `output` over its start. The recorder omits an unchanged end.
fn apply_output(input: &[u8], output: &[u8]) -> Vec<u8> {
    output.iter().chain(input.iter().skip(output.len())).copied().collect()
}

impl<'a> PollCall<'a> {
    /// Returns `None` for a call that the model cannot decode, which is then an unlisted call.
    pub fn decode(model: &'a KernelModel, request: &'a Request<'a>) -> Option<PollCall<'a>> {
        let family = match request.call.system_number()? {
            Sysno::poll | Sysno::ppoll => PollFamily::Poll,
            Sysno::select | Sysno::pselect6 => PollFamily::Select,
            Sysno::epoll_wait | Sysno::epoll_pwait | Sysno::epoll_pwait2 => PollFamily::Epoll,
            _ => return None,
        };
        let mut call = PollCall { model, request, family, epoll: None, watches: Vec::new() };
        call.watches = match family {
            PollFamily::Poll => {
                let entries = call.get_poll_entries()?.as_chunks::<POLL_ENTRY_SIZE>().0.iter();
                let requests = entries.map(|&[a, b, c, d, e, f, ..]| {
                    (RawFd::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]))
                });
                requests.map(|(number, events)| call.build_watch(number, events.into())).collect()
            }
            PollFamily::Select => {
                let sets = call.get_select_sets()?;
                let bit_count = sets.iter().map(|set| 8 * set.len()).max().unwrap_or(0);
                let watches =
                    (0..bit_count.min(request.call.arguments[0] as u32 as usize)).filter_map(|number| {
                        let requested =
                            sets.iter().zip(SELECT_EVENTS).filter(|(set, _)| has_bit(set, number));
                        let events = requested.fold(0, |all, (_, (event, _))| all | event);
                        (events != 0).then(|| {
                            Some(call.build_watch(number as RawFd, events))
                                .filter(|watch| watch.description.is_some())
                        })
                    });
                watches.collect::<Option<_>>()?
            }
            PollFamily::Epoll => {
                let id = model
                    .descriptors
                    .get(request.call.descriptor()?)
                    .filter(|_| request.call.arguments[2] as i32 > 0)?
                    .id;
                let epoll = model.get_epoll(id)?;
                call.epoll = Some((id, epoll));
                epoll.interests.iter().filter_map(|interest| model.build_interest_watch(interest)).collect()
            }
        };
        Some(call)
    }

    pub fn add_client_watches(&mut self) {
        let interests = self.epoll.iter().flat_map(|(_, epoll)| epoll.client_interests.values());
        self.watches.extend(interests.filter_map(|interest| self.model.build_interest_watch(interest)));
    }

    fn get_poll_entries(&self) -> Option<&'a [u8]> {
        let [address, count, ..] = self.request.call.arguments;
        self.request.memory().slice(Addr(address), POLL_ENTRY_SIZE as u64 * (count & 0xffff_ffff)).ok()
    }

    /// A null set is empty.
    fn get_select_sets(&self) -> Option<[&'a [u8]; 3]> {
        let arguments = self.request.call.arguments;
        let length = u64::try_from(arguments[0] as i32).ok()?.div_ceil(64) * 8;
        let get_set = |index: usize| {
            self.request
                .memory()
                .slice(Addr(arguments[index]), if arguments[index] == 0 { 0 } else { length })
                .ok()
        };
        Some([get_set(1)?, get_set(2)?, get_set(3)?])
    }

    fn build_watch(&self, number: RawFd, events: i32) -> Watch {
        let description = self.model.descriptors.get(number);
        let source = match description {
            Some(description) => self.model.get_readiness(&description, events, MAX_NESTING).0,
            None => ReadinessSource::Exact(if number < 0 { 0 } else { libc::POLLNVAL.into() }),
        };
        Watch { description, source, events, data: number as u64 }
    }

    pub fn get_recorded_watches(&self) -> impl Iterator<Item = &Watch> {
        self.watches.iter().filter(|watch| watch.source == ReadinessSource::Recorded)
    }

    /// Returns a digest of the watches with `ReadinessSource::Recorded`, unless there are none.
    pub fn compute_recorded_digest(&self) -> Option<u64> {
        let epoll = self.epoll.map(|(id, _)| id);
        let digests = self
            .get_recorded_watches()
            .map(|watch| FxBuildHasher.hash_one((watch.get_id(), watch.events, epoll)));
        // The sum does not depend on the order of the interests.
        digests.map(|digest| digest.rotate_left(17).wrapping_mul(digest | 1)).reduce(u64::wrapping_add)
    }

    /// Returns the dependencies of `watches`.
    pub fn get_dependencies<'w>(&self, watches: impl Iterator<Item = &'w Watch>) -> Dependencies {
        let mut dependencies = Dependencies::default();
        dependencies.add(DependencyKind::Read, self.epoll.map(|(id, _)| Resource::EpollInterests(id)));
        for description in watches.filter_map(|watch| watch.description) {
            add_readiness_dependencies(self.model, &description, &mut dependencies);
        }
        dependencies
    }

    /// Returns the watches that `answer` reports and their events, or `None` if an event fits several.
    pub fn parse_ready_watches(&self, answer: &Answer) -> Option<Vec<(Watch, i32)>> {
        let get_output = |index: usize| answer.outputs.get(index).map_or(&[][..], |output| output);
        let mut ready: Vec<(Watch, i32)> = match (self.family, self.epoll) {
            _ if answer.result <= 0 => Vec::new(),
            (_, Some((_, epoll))) => {
                let find_watch = |data: u64| match epoll.client_interests.get(&data) {
                    Some(interest) => self.model.build_interest_watch(interest),
                    None => {
                        let mut matches = self.watches.iter().filter(|watch| watch.data == data);
                        let is_exact = |watch: &Watch| matches!(watch.source, ReadinessSource::Exact(_));
                        matches
                            .next()
                            .copied()
                            .filter(|first| matches.all(|other| is_exact(first) && is_exact(other)))
                    }
                };
                epoll::parse_events(get_output(0))
                    .map(|(events, data)| Some((find_watch(data)?, events)))
                    .collect::<Option<_>>()?
            }
            (PollFamily::Poll, _) => {
                let entries = apply_output(self.get_poll_entries()?, get_output(0));
                let events = entries
                    .as_chunks::<POLL_ENTRY_SIZE>()
                    .0
                    .iter()
                    .map(|&[.., low, high]| u16::from_le_bytes([low, high]).into());
                self.watches.iter().copied().zip(events).collect()
            }
            _ => {
                let sets =
                    self.get_select_sets()?.into_iter().zip(SELECT_EVENTS).filter(|(set, _)| !set.is_empty());
                let sets: Vec<_> = sets
                    .enumerate()
                    .map(|(index, (set, (event, _)))| (apply_output(set, get_output(index)), event))
                    .collect();
                let get_events = |watch: &Watch| {
                    sets.iter()
                        .filter(|(set, _)| has_bit(set, watch.data as usize))
                        .fold(0, |all, (_, event)| all | event)
                };
                self.watches.iter().map(|watch| (*watch, get_events(watch))).collect()
            }
        };
        ready.retain(|(_, events)| *events != 0);
        Some(ready)
    }

    /// Whether the call returns for `events` of `watch`. `select` ignores some events that `poll` always reports.
    pub fn is_reported(&self, watch: &Watch, events: i32) -> bool {
        match self.family {
            PollFamily::Select => SELECT_EVENTS
                .iter()
                .any(|(event, satisfying)| watch.events & event != 0 && events & satisfying != 0),
            _ => events != 0,
        }
    }

    /// The largest number of watches that one call reports.
    pub fn get_max_event_count(&self) -> usize {
        if self.family == PollFamily::Epoll {
            self.request.call.arguments[2] as u32 as usize
        } else {
            usize::MAX
        }
    }

    /// Encodes the answer in which the watch at each index in `ready` has the given events.
    pub fn encode_answer(&self, ready: &[(usize, i32)]) -> Answer {
        let mut answer = self.request.build_answer(ready.len() as i64);
        match self.family {
            PollFamily::Epoll => {
                let encode = |&(index, events): &(usize, i32)| {
                    events.to_le_bytes().into_iter().chain(self.watches[index].data.to_le_bytes())
                };
                answer.outputs.push(Bytes::from_iter(ready.iter().flat_map(encode)));
            }
            PollFamily::Poll => {
                let mut output = self.get_poll_entries().unwrap_or_default().to_vec();
                let entries = output.as_chunks_mut::<POLL_ENTRY_SIZE>().0;
                entries.iter_mut().for_each(|entry| entry[6..].fill(0));
                ready.iter().for_each(|&(index, events)| {
                    entries[index][6..].copy_from_slice(&(events as u16).to_le_bytes())
                });
                answer.outputs.extend((self.request.call.arguments[0] != 0).then(|| output.into()));
            }
            PollFamily::Select => {
                answer.result = 0;
                let sets = self
                    .get_select_sets()
                    .unwrap_or_default()
                    .into_iter()
                    .zip(SELECT_EVENTS)
                    .zip(&self.request.call.arguments[1..]);
                for ((set, (event, satisfying)), _) in sets.filter(|(_, address)| **address != 0) {
                    let mut output = vec![0_u8; set.len()];
                    for (watch, events) in ready.iter().map(|&(index, events)| (&self.watches[index], events))
                    {
                        if watch.events & event != 0 && events & satisfying != 0 {
                            output[watch.data as usize / 8] |= 1 << (watch.data % 8);
                            answer.result += 1;
                        }
                    }
                    answer.outputs.push(output.into());
                }
            }
        }
        // `select`, `pselect6` and `ppoll` store the remaining time.
        let stores_time =
            self.family != PollFamily::Epoll && self.request.call.system_number() != Some(Sysno::poll);
        if ready.is_empty() && stores_time {
            answer.outputs.push(Bytes::from_static(&[0; 16]));
        }
        answer
    }
}

impl KernelModel {
    /// Returns the source of the readiness of `description` for `events`, and its edge count if that is exact.
    fn get_readiness(&self, description: &Description, events: i32, depth: usize) -> (ReadinessSource, u64) {
        let exact = match description.kind {
            DescriptionKind::Client | DescriptionKind::Listener => return (ReadinessSource::Client, 0),
            DescriptionKind::Channel(end) if self.channels.is_exact(end) => self
                .channels
                .get_ready_events(end, events)
                .map(|ready| (ready, self.channels.get_edge_count(end))),
            DescriptionKind::Epoll => self.get_epoll_readiness(description.id, depth),
            _ => None,
        };
        exact.map_or((ReadinessSource::Recorded, 0), |(ready, edge_count)| {
            (ReadinessSource::Exact(ready & (events | UNMASKABLE)), edge_count)
        })
    }

    /// An epoll instance is readable while one of its interests has events to report.
    fn get_epoll_readiness(&self, id: ObjectId, depth: usize) -> Option<(i32, u64)> {
        let epoll = self.get_epoll(id).filter(|epoll| epoll.client_interests.is_empty())?;
        epoll.interests.iter().try_fold((0, 0), |(ready, total), interest| {
            match self.get_interest_readiness(interest, depth.checked_sub(1)?)? {
                (ReadinessSource::Exact(events), edge_count) => Some((
                    if events != 0 && interest.is_armed() { READABLE } else { ready },
                    total + edge_count,
                )),
                _ => None,
            }
        })
    }

    fn get_interest_readiness(&self, interest: &Interest, depth: usize) -> Option<(ReadinessSource, u64)> {
        Some(match self.get_readiness(self.descriptors.get_by_id(interest.id)?, interest.events, depth) {
            (ReadinessSource::Exact(_), edge_count)
                if interest.is_edge_triggered() && interest.reported_edge_count == Some(edge_count) =>
            {
                (ReadinessSource::Exact(0), edge_count)
            }
            readiness => readiness,
        })
    }

    fn build_interest_watch(&self, interest: &Interest) -> Option<Watch> {
        let (source, _) =
            self.get_interest_readiness(interest, MAX_NESTING).filter(|_| interest.is_armed())?;
        let description = self.descriptors.get_by_id(interest.id).copied();
        Some(Watch { description, source, events: interest.events, data: interest.data })
    }

    /// Marks the interests that `answer` reports, which disarms one-shot interests and consumes edges.
    pub(crate) fn apply_epoll_events(&mut self, id: ObjectId, answer: &Answer) {
        for (_, data) in answer.outputs.iter().flat_map(|output| epoll::parse_events(output)) {
            let Some(epoll) = self.get_epoll(id) else { return };
            let reported = epoll
                .interests
                .iter()
                .enumerate()
                .filter(|(_, interest)| interest.data == data && interest.is_armed());
            let reported = reported
                .filter_map(|(index, interest)| {
                    Some((index, self.get_interest_readiness(interest, MAX_NESTING)?))
                })
                .min_by_key(|(_, (source, _))| *source == ReadinessSource::Exact(0));
            let disarms_client = epoll
                .client_interests
                .get(&data)
                .is_some_and(|interest| interest.events & libc::EPOLLONESHOT != 0);
            if (reported.is_some() || disarms_client)
                && let Some(epoll) = Rc::make_mut(&mut self.epolls).get_mut(&id).map(Rc::make_mut)
            {
                epoll
                    .client_interests
                    .entry(data)
                    .and_modify(|interest| interest.reported_edge_count = Some(0));
                if let Some((index, (_, edge_count))) = reported {
                    let interest = epoll.interests.remove(index);
                    epoll.interests.push(Interest { reported_edge_count: Some(edge_count), ..interest });
                }
            }
        }
    }
}
