//! A hash of a state that is kept up as its parts change.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// The sum of the parts' hashes. A key says only which part a new one replaces.
pub struct Fingerprint<K> {
    parts: FxHashMap<K, u64>,
    sum: u64,
}

impl<K> Default for Fingerprint<K> {
    fn default() -> Self {
        Fingerprint { parts: FxHashMap::default(), sum: 0 }
    }
}

impl<K: Hash + Eq> Fingerprint<K> {
    /// Says whether the part has changed.
    pub fn set(&mut self, key: K, part: impl Hash) -> bool {
        // Fx is nearly linear, so changes to two parts would cancel in a sum. This is a round of SplitMix64.
        let hash = FxBuildHasher.hash_one(part);
        let hash = (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let before = self.parts.insert(key, hash).unwrap_or(0);
        self.sum = self.sum.wrapping_add(hash).wrapping_sub(before);
        before != hash
    }

    pub fn get(&self) -> u64 {
        self.sum
    }

    pub fn clear(&mut self) {
        self.parts.clear();
        self.sum = 0;
    }
}
