// Fields are laid out as in accesses.c.
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, RwLock};

#[repr(C)]
pub struct S {
    start: [u8; 0x1000],
    flag: AtomicU32,
    done: AtomicBool,
    gap: [u8; 0xffb],
    data: u32,
    cell: Cell<u32>,
}

macro_rules! sites {
    ($(fn $name:ident($s:ident) $body:block)*) => {
        $(#[inline(never)] fn $name($s: &mut S) { black_box($body); })*
        fn main() {
            black_box([$($name as fn(&mut S)),*]);
            black_box(locks as fn(_, _));
        }
    };
}

sites! {
    fn site_copy_out(s) { s.data = s.flag.load(Acquire) }
    fn site_copy_in(s) { s.flag.store(s.data, Release) }
    fn site_constant(s) { s.flag.load(Relaxed) == 3 }
    fn site_sum(s) { s.flag.load(Relaxed).wrapping_add(s.data) }
    fn site_widen(s) { s.done.load(Relaxed) as u64 }
    fn site_real(s) { f32::from_bits(s.flag.load(Relaxed)) * 2.0 }
    fn site_set_real(s) { s.flag.store((black_box(1.0f32) * 3.0).to_bits(), Relaxed) }
    fn site_bump(s) { s.flag.store(s.flag.load(Relaxed).wrapping_add(1), Relaxed) }
    fn site_cell(s) { s.cell.set(s.cell.get() ^ 1) }
    fn site_spin(s) { while !s.done.load(Acquire) { black_box(&mut *s).data = 1; } }
    fn site_update(s) { s.flag.fetch_update(Relaxed, Relaxed, |old| Some(old ^ black_box(&*s).data)).is_ok() }
}

#[inline(never)]
fn locks(mutex: &Mutex<u32>, shared: &RwLock<u32>) {
    *mutex.lock().unwrap() += 1;
    black_box(*shared.read().unwrap());
    *shared.write().unwrap() += 1;
}
