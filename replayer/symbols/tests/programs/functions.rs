// Functions of every kind. Each comment `name:` gives a name as the legacy mangling spells it.
use std::fmt::Debug;
use std::hint::black_box;
use std::ops::AddAssign;

struct Queue(i64);
struct Pair<K, V>(K, V);
struct Ring<T, const N: usize>([T; N]);

trait Shape {
    fn get_area(&self) -> i64;

    // name: functions::Shape::get_volume
    fn get_volume(&self) -> i64 {
        self.get_area()
    }
}

impl Queue {
    // name: functions::Queue::push
    // name: functions::Queue::push::{{closure}}
    fn push(&mut self) {
        black_box(|| self.0 += 1)()
    }

    // name: functions::Queue::größe
    fn größe<T>(&self, _: T) {}
}

impl<K, V> Pair<K, V> {
    // name: functions::Pair<K,V>::visit
    // name: functions::Pair<K,V>::visit::{{closure}}
    fn visit<U>(&self, _: U) {
        black_box(|| black_box(&self.0))();
    }
}

impl Pair<u8, u8> {
    // name: functions::Pair<u8,u8>::add_to
    fn add_to<U>(&self, _: U) {}
}

impl<T, const N: usize> Ring<T, N> {
    // name: functions::Ring<T,_>::rotate
    fn rotate(&self) {}
}

impl Shape for Queue {
    // name: <functions::Queue as functions::Shape>::get_area
    fn get_area(&self) -> i64 {
        self.0
    }
}

impl<T> Shape for Vec<T> {
    // name: <alloc::vec::Vec<T> as functions::Shape>::get_area
    fn get_area(&self) -> i64 {
        1
    }
}

impl dyn Shape {
    // name: <dyn functions::Shape>::print
    fn print(&self) {}
}

trait Inspect {
    fn inspect(&self);
}

impl<T: Debug> Inspect for T {
    // name: <T as functions::Inspect>::inspect
    fn inspect(&self) {}
}

mod extensions {
    impl super::Queue {
        // name: functions::extensions::<impl functions::Queue>::clear
        pub fn clear(&self) {}
    }

    impl super::AddAssign<i64> for super::Queue {
        // name: functions::extensions::<impl core::ops::arith::AddAssign<i64> for functions::Queue>::add_assign
        fn add_assign(&mut self, _: i64) {}
    }
}

// name: functions::consume
fn consume<T>(_: T) {}

// name: alloc::vec::Vec<T,A>::push
fn main() {
    let mut queue = Queue(0);
    queue.push();
    queue.größe(1.0);
    queue.clear();
    queue += 1;
    queue.get_volume();
    Pair(1_i32, 2_i32).visit(3_i32);
    Pair(String::new(), || ()).visit(());
    Pair((1, &2), [3; 4]).visit(());
    Pair(1_u8, 2_u8).add_to(3_u8);
    Ring([1; 4]).rotate();
    let mut rows = vec![vec![1_u8]];
    rows.push(Vec::new());
    rows.get_area();
    rows.inspect();
    (&queue as &dyn Shape).print();
    consume(queue);
}
