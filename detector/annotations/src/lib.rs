//! Marks the blocks whose results `racewit determinism` compares across schedules (Burnim and Sen,
//! 2009). If two executions of a block satisfy its assumptions, they must satisfy its assertions.
//!
//! In a native run each mark is a call to an empty function.
//!
//! ```
//! use racewit_determinism::{deterministic, equal, within};
//!
//! let input = vec![0.1, 0.2, 0.3];
//! let block = deterministic("sum");
//! block.assume("input", equal(&input));
//! let total: f64 = input.iter().sum();
//! block.assert("total", within(&total, 1e-9));
//! ```

use std::hint::black_box;
use std::marker::PhantomData;

/// The same marks for C and C++.
#[doc(hidden)]
pub const C_HEADER: &str = include_str!("../racewit.h");

/// What racewit reads at the entry of `racewit_note`. The header declares the same.
#[repr(C)]
struct Note {
    action: Action,
    relation: Relation,
    encoding: Encoding,
    element_size: usize,
    count: usize,
    data: *const (),
    label: *const u8,
    label_length: usize,
    tolerance: f64,
    predicate: *const (),
    context: *const (),
}

#[repr(usize)]
enum Action {
    Opens,
    Assumes,
    Asserts,
    Closes,
}

#[repr(usize)]
enum Relation {
    Equal,
    Within,
    SameSet,
    Related,
}

#[doc(hidden)]
#[repr(usize)]
pub enum Encoding {
    Signed = 1,
    Unsigned,
    Float,
    Text,
}

/// The constant keeps the linker from merging this with another empty function.
#[inline(never)]
extern "C" fn racewit_note(note: &Note) {
    black_box((note, u64::from_le_bytes(*b"racewit!")));
}

fn send(action: Action, label: &str, Predicate(note, _): Predicate<'_>) {
    let note = Note { action, label: label.as_ptr(), label_length: label.len(), ..note };
    black_box(racewit_note as extern "C" fn(&Note))(&note);
}

/// A number, a `bool` or a `char`.
pub trait Element: Copy {
    #[doc(hidden)]
    const ENCODING: Encoding;
}

/// An element, a sequence of them, or a string. Give any other value field by field, or as
/// `format!("{value:?}")`.
pub trait Value {
    type Element: Element;
    #[doc(hidden)]
    const ENCODING: Encoding = Self::Element::ENCODING;

    fn elements(&self) -> &[Self::Element];
}

macro_rules! elements {
    ($($encoding:ident: $($type:ty)*;)*) => {$($(
        impl Element for $type {
            const ENCODING: Encoding = Encoding::$encoding;
        }

        impl Value for $type {
            type Element = $type;

            fn elements(&self) -> &[$type] {
                std::slice::from_ref(self)
            }
        }
    )*)*};
}

elements! {
    Signed: i8 i16 i32 i64 i128 isize;
    Unsigned: u8 u16 u32 u64 u128 usize bool char;
    Float: f32 f64;
}

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty => $element:ty, $encoding:expr;)*) => {$(
        impl<$($generics)*> Value for $type {
            type Element = $element;
            const ENCODING: Encoding = $encoding;

            fn elements(&self) -> &[$element] {
                self.as_ref()
            }
        }
    )*};
}

sequences! {
    [T: Element] [T] => T, T::ENCODING;
    [T: Element] &[T] => T, T::ENCODING;
    [T: Element] Vec<T> => T, T::ENCODING;
    [T: Element, const N: usize] [T; N] => T, T::ENCODING;
    [] str => u8, Encoding::Text;
    [] &str => u8, Encoding::Text;
    [] String => u8, Encoding::Text;
}

/// A value, and how it must relate to the same value in another execution.
pub struct Predicate<'a>(Note, PhantomData<&'a ()>);

fn predicate<V: Value + ?Sized>(value: &V, relation: Relation) -> Predicate<'_> {
    let elements = value.elements();
    let note = Note {
        action: Action::Asserts,
        relation,
        encoding: V::ENCODING,
        element_size: std::mem::size_of::<V::Element>(),
        count: elements.len(),
        data: elements.as_ptr().cast(),
        label: std::ptr::null(),
        label_length: 0,
        tolerance: 0.0,
        predicate: std::ptr::null(),
        context: std::ptr::null(),
    };
    Predicate(note, PhantomData)
}

pub fn equal<V: Value + ?Sized>(value: &V) -> Predicate<'_> {
    predicate(value, Relation::Equal)
}

/// No element differs by more than `tolerance`.
pub fn within<V: Value + ?Sized>(value: &V, tolerance: f64) -> Predicate<'_> {
    Predicate(Note { tolerance, ..predicate(value, Relation::Within).0 }, PhantomData)
}

/// Neither order nor repetition counts.
pub fn same_set<V: Value + ?Sized>(value: &V) -> Predicate<'_> {
    predicate(value, Relation::SameSet)
}

type Agree<T> = fn(&[T], &[T]) -> bool;

/// `agree` is given two executions' elements. It must not take locks or make system calls.
pub fn related<V: Value + ?Sized>(value: &V, agree: Agree<V::Element>) -> Predicate<'_> {
    let (call, context) = (call_back::<V::Element> as *const (), agree as *const ());
    Predicate(Note { predicate: call, context, ..predicate(value, Relation::Related).0 }, PhantomData)
}

/// Only racewit calls this, within a replay, as it calls a predicate in C: each slice as its address and
/// its length.
#[allow(improper_ctypes_definitions)]
extern "C" fn call_back<T>(one: &[T], other: &[T], agree: Agree<T>) -> i32 {
    agree(one, other).into()
}

/// A block that ends when this is dropped. It belongs to the thread that began it.
#[must_use = "the block ends when this is dropped"]
pub struct Block(PhantomData<*const ()>);

/// Begins a block. Blocks nest, and those of one name are compared with each other.
pub fn deterministic(name: &str) -> Block {
    send(Action::Opens, name, equal(""));
    Block(PhantomData)
}

impl Block {
    /// Only executions that agree on this are compared.
    pub fn assume(&self, label: &str, predicate: Predicate<'_>) {
        send(Action::Assumes, label, predicate);
    }

    pub fn assert(&self, label: &str, predicate: Predicate<'_>) {
        send(Action::Asserts, label, predicate);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        send(Action::Closes, "", equal(""));
    }
}
