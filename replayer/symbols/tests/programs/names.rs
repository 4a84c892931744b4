use std::ffi::{CStr, c_char};
use std::hint::black_box;
use std::sync::{Arc, Mutex};

unsafe extern "C" {
    #[link_name = "watch"]
    fn watch_bytes(name: *const c_char, address: *const u8, size: usize);
}

fn watch<T>(name: &CStr, place: *const T) {
    unsafe { watch_bytes(name.as_ptr(), place.cast(), size_of::<T>()) }
}

#[derive(Clone, Default)]
struct Page {
    number: u64,
    dirty: bool,
}

#[derive(Default)]
struct Journal {
    current: Option<Box<Page>>,
    pages: Vec<Page>,
    pair: (u32, u32),
}

static mut STOCK: u64 = 10;

#[inline(never)]
fn raw(page: *mut Page) {
    unsafe { (*page).dirty = true }
}

#[inline(never)]
fn parts(journal: &mut Journal) {
    journal.pages[5].number += 1;
    journal.pair.1 += 1;
    journal.current.as_mut().unwrap().number += 1;
    black_box(journal);
}

#[inline(never)]
fn slice(numbers: &mut [u32]) {
    numbers[3] += 1;
}

#[inline(never)]
fn locked(shared: &Arc<Mutex<Page>>) {
    shared.lock().unwrap().number += 1;
    black_box(shared);
}

fn main() {
    let mut made = Box::new(Journal { current: Some(Box::default()), pages: vec![Page::default(); 8], pair: (0, 0) });
    watch(c"STOCK", &raw const STOCK);
    unsafe { STOCK += black_box(1) };
    watch(c"page.dirty", &made.pages[1].dirty);
    raw(black_box(&mut made.pages[1]));
    watch(c"journal.pages[5].number", &made.pages[5].number);
    parts(black_box(&mut made));
    watch(c"journal.pair.1", &made.pair.1);
    parts(black_box(&mut made));
    watch(c"journal.current.number", &made.current.as_ref().unwrap().number);
    parts(black_box(&mut made));
    let mut all = vec![0; 8];
    watch(c"numbers[3]", &all[3]);
    slice(black_box(&mut all));
    let shared = Arc::new(Mutex::new(Page::default()));
    let number = std::ptr::from_ref(&shared.lock().unwrap().number);
    watch(c"shared.number", number);
    locked(black_box(&shared));
}
