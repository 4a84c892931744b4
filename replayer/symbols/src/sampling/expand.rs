//! Takes variables apart into the scalars and sequences that they hold or point to, nearest first.

use std::collections::VecDeque;

use racewit_invariants::{Kind, Number, Variable};

use super::library::{self, Contents};
use super::location::Source;
use super::plan::{Base, Format, Leaf, Length, Plan, Spot, Tag};
use crate::dwarf::{Member, Shape, Type, Unit, Variants};
use crate::naming::sequences::{Extent, Layout};

/// How many pointers are followed: `queue->head->next` is sampled, but nothing behind it.
const MOST_POINTERS: u8 = 2;
/// The most parts of one variable that are looked at, for each that it may yield.
const PARTS_PER_VALUE: usize = 16;
/// Words by which an integer says that it counts the elements of an array beside it.
const COUNTS: [&str; 9] = ["n", "len", "length", "count", "cnt", "size", "num", "used", "top"];

pub struct Root {
    pub name: String,
    pub of: Type,
    /// Absent for a parameter at the exit, which the entry has held.
    pub source: Option<Source>,
}

/// An expression, and the pointers that have been followed since its end.
#[derive(Clone)]
struct Name {
    text: String,
    stars: usize,
    is_rust: bool,
}

impl Name {
    fn whole(&self) -> String {
        "*".repeat(if self.is_rust { self.stars.min(1) } else { self.stars }) + &self.text
    }

    fn field(&self, field: &str) -> Name {
        let field = field.strip_prefix("__").filter(|_| self.is_rust).unwrap_or(field);
        match self.stars {
            1.. if !self.is_rust => {
                Name { stars: self.stars - 1, ..self.clone() }.with(&format!("->{field}"))
            }
            _ => self.with(&format!(".{field}")),
        }
    }

    fn with(&self, suffix: &str) -> Name {
        let text = match self.stars {
            1.. if !self.is_rust => format!("({}){suffix}", self.whole()),
            _ => format!("{}{suffix}", self.text),
        };
        Name { text, stars: 0, is_rust: self.is_rust }
    }
}

#[derive(Clone)]
struct Part {
    name: Name,
    of: Type,
    spot: Spot,
    bits: Option<(u64, u64)>,
    pointers: u8,
    /// It is a copy from the entry, so only what it points to can have changed.
    is_kept: bool,
    /// It is an element of a sequence of this length and stride.
    repeat: Option<(Length, u64)>,
    /// The integer beside it that may say how many elements it has.
    counter: Option<(String, Spot, Format)>,
}

impl Part {
    fn inner(&self, name: Name, of: Type, offset: u64) -> Part {
        Part { name, of, spot: self.spot.plus(offset), bits: None, counter: None, ..self.clone() }
    }
}

pub struct Expansion<'a> {
    lines: &'a Unit,
    share: usize,
    left: usize,
    is_global: bool,
    queue: VecDeque<Part>,
    plan: Plan,
}

impl<'a> Expansion<'a> {
    /// Each root may yield `share` values.
    pub fn new(lines: &'a Unit, share: usize) -> Expansion<'a> {
        Expansion { lines, share, left: 0, is_global: false, queue: VecDeque::new(), plan: Plan::default() }
    }

    /// The first `locals` roots belong to one frame, and those from the entry come first of all.
    pub fn run(mut self, roots: Vec<Root>, locals: usize) -> Plan {
        let mut parts = Vec::new();
        for (index, Root { name, of, source }) in roots.into_iter().enumerate() {
            let (spot, is_kept) = (self.base(Base::Root(index)), source.is_none());
            self.plan.kept += usize::from(is_kept);
            self.plan.sources.extend(source);
            let name = Name { text: name, stars: 0, is_rust: of.is_rust() };
            parts.push(Part {
                name,
                of,
                spot,
                bits: None,
                pointers: 0,
                is_kept,
                repeat: None,
                counter: None,
            });
        }
        let (in_frame, globals) = parts.split_at_mut(locals);
        find_counters(in_frame);
        find_counters(globals);
        for (index, part) in parts.into_iter().enumerate() {
            self.is_global = index >= locals && part.name.text != "return";
            (self.queue, self.left) = (VecDeque::from([part]), self.share);
            for _ in 0..PARTS_PER_VALUE * self.share {
                let Some(part) = self.queue.pop_front().filter(|_| self.left > 0) else { break };
                self.expand(part);
            }
        }
        self.plan
    }

    fn base(&mut self, base: Base) -> Spot {
        self.plan.bases.push(base);
        Spot { base: self.plan.bases.len() - 1, offset: 0 }
    }

    fn leaf(&mut self, part: &Part, name: String, kind: Kind, leaf: Leaf) {
        self.left = self.left.saturating_sub(1);
        let name = name.replace(char::is_whitespace, "_");
        if !part.is_kept && !self.plan.variables.iter().any(|other| other.name == name) {
            let is_sequence = matches!(leaf, Leaf::Sequence { .. });
            self.plan.variables.push(Variable {
                name,
                kind,
                is_sequence,
                is_orig: false,
                is_global: self.is_global,
            });
            self.plan.leaves.push(leaf);
        }
    }

    fn scalar(&mut self, part: &Part, kind: Kind, format: Format) {
        let leaf = match part.repeat {
            Some((_, stride)) if stride < format.size as u64 => return,
            Some((length, stride)) => Leaf::Sequence { first: part.spot, length, stride, format },
            None => Leaf::Scalar(part.spot, format),
        };
        self.leaf(part, part.name.whole(), kind, leaf);
    }

    fn expand(&mut self, part: Part) {
        let of = &part.of;
        if of.is_opaque(self.lines) || of.is_lock() && !of.is_rust() || of.is_union() {
            return;
        }
        match of.shape() {
            Shape::Scalar => {
                scalar_format(&part).into_iter().for_each(|(kind, format)| self.scalar(&part, kind, format))
            }
            Shape::Pointer { target, is_reference } => self.pointer(part, target, is_reference),
            Shape::Array { element, lengths } => {
                let count = lengths.into_iter().try_fold(1_u64, |count, length| count.checked_mul(length?));
                self.array(&part, element, count);
            }
            Shape::Record => match (library::contents(of), of.variants()) {
                (Some(contents), _) => self.library(part, contents),
                (None, Some(variants)) => self.variants(&part, variants),
                (None, None) => self.fields(&part),
            },
        }
    }

    /// The part that a pointer at `offset` leads to.
    fn behind(&mut self, part: &Part, offset: u64) -> Part {
        let spot = self.base(Base::Target(part.spot.plus(offset)));
        Part { spot, pointers: part.pointers + 1, is_kept: false, ..part.clone() }
    }

    fn pointer(&mut self, part: Part, target: Option<Type>, is_reference: bool) {
        // Only a raw pointer can be null in Rust, and the standard library's never are.
        let is_wrapped = target.as_ref().is_some_and(|target| target.is_rust() && target.is_library());
        if !is_reference && !part.of.is_rust_reference() && !is_wrapped && part.name.whole() != "this" {
            self.scalar(&part, Kind::Pointer, Format::WORD);
        }
        let Some(target) = target.filter(|_| part.repeat.is_none()) else { return };
        // A reference to an `Arc` takes two steps that the source does not show.
        let pointers = part.pointers + u8::from(!is_wrapped);
        if pointers > MOST_POINTERS {
            return;
        }
        let behind = Part { pointers, ..self.behind(&part, 0) };
        if target.is_character() && !is_reference {
            return self.text(&behind, part.name.with("[]"), Length::Terminated(u64::MAX));
        }
        if part.counter.is_some() && !is_reference && matches!(target.shape(), Shape::Scalar) {
            self.array(&behind, target.clone(), None);
        }
        let name = Name { stars: part.name.stars + usize::from(!is_reference), ..part.name };
        self.queue.push_back(behind.inner(name, target, 0));
    }

    fn text(&mut self, part: &Part, name: Name, length: Length) {
        let format = Format::whole(1, false, false);
        self.leaf(
            part,
            name.whole(),
            Kind::Text,
            Leaf::Sequence { first: part.spot, length, stride: 1, format },
        );
    }

    fn array(&mut self, part: &Part, element: Type, count: Option<u64>) {
        if part.repeat.is_some() {
            return;
        }
        match count {
            Some(count) if element.is_character() => {
                return self.text(part, part.name.with("[]"), Length::Terminated(count));
            }
            Some(count) => self.elements(part, part.name.with("[]"), element.clone(), Length::Fixed(count)),
            None => {}
        }
        if let Some((counter, spot, format)) = part.counter.clone() {
            let length = Length::Counted { spot, format, most: count.unwrap_or(u64::MAX) };
            self.elements(part, part.name.with(&format!("[0..{counter}-1]")), element, length);
        }
    }

    fn elements(&mut self, part: &Part, name: Name, element: Type, length: Length) {
        if let Some(stride) = element.size().filter(|size| *size > 0) {
            self.queue.push_back(Part { repeat: Some((length, stride)), ..part.inner(name, element, 0) });
        }
    }

    fn library(&mut self, part: Part, contents: Contents) {
        let counted =
            |at: u64| Length::Counted { spot: part.spot.plus(at), format: Format::WORD, most: u64::MAX };
        let length = |start: u64, extent: Extent, stride: u64| match extent {
            Extent::Count(at) => counted(at),
            Extent::End(at) => Length::Between(part.spot.plus(start), part.spot.plus(at), stride),
        };
        let size = format!("size({})", part.name.with("[]").whole());
        match contents {
            Contents::Wrapped(offset, of) => self.queue.push_front(Part {
                counter: part.counter.clone(),
                ..part.inner(part.name.clone(), of, offset)
            }),
            Contents::Flag => self.scalar(&part, Kind::Boolean, Format::whole(1, false, false)),
            _ if part.repeat.is_some() => {}
            // A container that was passed by value may be gone by the exit. A slice is only borrowed.
            _ if part.is_kept && !part.of.name().starts_with('&') => {}
            Contents::Sequence(Layout { start, extent, element }) => {
                let length = match (extent, element.size()) {
                    (Extent::End(_), None | Some(0)) => return,
                    (_, size) => length(start, extent, size.unwrap_or(1)),
                };
                self.leaf(&part, size, Kind::Unsigned, Leaf::Length(length));
                let behind = self.behind(&part, start);
                self.elements(&behind, part.name.with("[]"), element, length);
            }
            Contents::Text(start, extent) => {
                let behind = self.behind(&part, start);
                self.text(&behind, part.name.clone(), length(start, extent, 1));
            }
            Contents::Counted(at) => self.leaf(&part, size, Kind::Unsigned, Leaf::Length(counted(at))),
            Contents::Private => {}
        }
    }

    fn variants(&mut self, part: &Part, Variants { tag, variants }: Variants) {
        let size =
            tag.as_ref().and_then(|tag| tag.of.size()).filter(|size| *size <= 8 && part.repeat.is_none());
        let (Some(tag), Some(size)) = (tag, size) else { return };
        let values = variants.iter().map(|(value, _)| *value).collect();
        let tag = Tag { spot: part.spot.plus(tag.offset), size: size as usize, values };
        let names: Vec<String> =
            variants.iter().map(|(_, member)| member.name.clone().unwrap_or_default()).collect();
        let kind = Kind::Enum((0 as Number..).zip(names.iter().cloned()).collect());
        self.leaf(part, part.name.whole(), kind, Leaf::Variant(tag.clone()));
        for (index, ((_, member), name)) in variants.into_iter().zip(names).enumerate() {
            let fields = member.of.members(&|_, _| None);
            let Some(first) = fields.first() else { continue };
            let guarded = self.base(Base::Variant { within: part.spot.base, tag: tag.clone(), index });
            let payload = Part { spot: guarded.plus(part.spot.offset + member.offset), ..part.clone() };
            self.queue.push_back(match name.as_str() {
                "Some" | "Ok" => payload.inner(part.name.with(".unwrap()"), first.of.clone(), first.offset),
                _ => payload.inner(part.name.field(&name), member.of, 0),
            });
        }
    }

    fn fields(&mut self, part: &Part) {
        let field = |Member { name, of, offset, bits, .. }: Member| {
            let name = name.map_or_else(|| part.name.clone(), |name| part.name.field(&name));
            Part { bits, ..part.inner(name, of, offset) }
        };
        let mut members = part.of.members(&|_, _| None);
        members.retain(|member| !member.name.as_ref().is_some_and(|name| name.starts_with("_vptr")));
        let mut fields: Vec<Part> = members.into_iter().map(field).collect();
        if part.repeat.is_none() {
            find_counters(&mut fields);
        }
        self.queue.extend(fields);
    }
}

fn scalar_format(part: &Part) -> Option<(Kind, Format)> {
    let (kind, is_signed) = part.of.scalar()?;
    let format = Format::whole(part.of.size()? as usize, is_signed, kind.is_float());
    let Some((lowest, width)) = part.bits else { return Some((kind, format)) };
    let size = lowest.checked_add(width).filter(|end| width > 0 && *end <= 64)?.div_ceil(8) as usize;
    Some((kind, Format { size, lowest_bit: lowest as u32, width: width as u32, ..format }))
}

/// Gives each of these neighbours the nearest integer that sounds like a count. The name of the sequence
/// says which was taken, so a wrong guess yields no wrong claim.
fn find_counters(parts: &mut [Part]) {
    let counter = |part: &Part| {
        let name = part.name.whole();
        let last = name.rsplit(['.', '>']).next()?.to_lowercase();
        let (_, format) = scalar_format(part).filter(|(kind, _)| kind.is_integer())?;
        last.split('_').any(|word| COUNTS.contains(&word)).then_some((name, part.spot, format))
    };
    let counters: Vec<_> =
        parts.iter().enumerate().filter_map(|(index, part)| Some((index, counter(part)?))).collect();
    for (index, part) in parts.iter_mut().enumerate() {
        let nearest = counters.iter().rev().min_by_key(|(at, _)| at.abs_diff(index));
        let is_near = |(at, _): &&(usize, _)| at.abs_diff(index) <= 2;
        part.counter = nearest.filter(is_near).map(|(_, counter)| counter.clone());
    }
}
