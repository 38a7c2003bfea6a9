//! A hash table of ordinals, in which a bucket is one cache line.
//!
//! A lookup costs one cache miss for the bucket and one for the id itself, and batches overlap
//! those misses by prefetching. The buckets are cut into shards that overflow only into themselves,
//! so that each is built by one thread.

use std::hash::{BuildHasher, RandomState};

use arrow_buffer::Buffer;
use rayon::prelude::*;

use super::ABSENT;
use super::keys::Keys;
use super::memory::{self, CACHE_LINE, prefetch};
use super::repeats::Repeats;
use crate::{Error, Result, Watch, process};

/// A bucket holds `SLOTS` tags of one byte, its count, three spare bytes and `SLOTS` ordinals.
type Bucket = [u8; CACHE_LINE];
const SLOTS: usize = 12;
const COUNT: usize = SLOTS;
const ORDINALS: usize = 16;

/// 8.5 ids a bucket cost 7.53 bytes an id, and one id in fifteen or so overflows.
const IDS_PER_TWO_BUCKETS: usize = 17;
/// A search gives up here, so that a damaged table cannot stall it. At this load, so long a run of
/// full buckets has odds of under one in 2^200.
const MOST_PROBES: usize = 256;
/// In buckets: enough that chance never fills a shard, and that one block of ids needs only one.
const LEAST_SHARD: usize = BLOCK / 8;
const MOST_SHARDS: usize = 64;

/// Ids that one thread hashes, or looks up, in one go.
pub const BLOCK: usize = 1 << 14;
/// Ids hashed before they are inserted. This bounds the scratch memory of a build.
const WAVE: usize = 32 * BLOCK;
/// How many loads are started before the first is needed.
const AHEAD: usize = 32;

pub struct Table {
    pub buckets: Buffer,
    pub shard_len: usize,
    pub seed: u64,
}

/// An id on its way into a shard.
#[derive(Clone, Copy)]
struct Entry {
    bucket: u32,
    ordinal: u32,
    tag: u8,
}

/// Maps a hash onto `0..len` by its high bits. The tag is its low byte.
#[inline]
fn scale(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}

/// The ordinals in `bucket` that may have this tag: all that do, and seldom one more.
#[inline]
fn candidates(bucket: &Bucket, tag: u8) -> impl Iterator<Item = u32> {
    const ONES: u128 = u128::MAX / 0xff;
    let head = u128::from_le_bytes(bucket.as_chunks().0[0]);
    let differences = head ^ (u128::from(u64::from_ne_bytes([tag; 8])) * (1 << 64 | 1));
    let filled = (1 << (8 * usize::from(bucket[COUNT]).min(SLOTS))) - 1;
    let mut zero_bytes = differences.wrapping_sub(ONES) & !differences & (ONES << 7) & filled;
    std::iter::from_fn(move || {
        (zero_bytes != 0).then(|| {
            let slot = zero_bytes.trailing_zeros() as usize / 8;
            zero_bytes &= zero_bytes - 1;
            u32::from_le_bytes(bucket[ORDINALS..].as_chunks().0[slot])
        })
    })
}

#[inline]
fn is_full(bucket: &Bucket) -> bool {
    usize::from(bucket[COUNT]) >= SLOTS
}

impl Table {
    /// The table of `keys`, and the repeats among them, which are left out of it.
    pub fn build<K: Keys>(
        keys: &K,
        threads: Option<usize>,
        watch: &Watch,
    ) -> Result<(Self, Repeats)> {
        let seed = RandomState::new().hash_one(keys.len());
        let wanted = 2 * keys.len() / IDS_PER_TWO_BUCKETS + 1;
        let shards = (wanted / LEAST_SHARD).clamp(1, MOST_SHARDS);
        let shard_len = wanted.div_ceil(shards);
        let sort = |first: usize, sorted: &mut Vec<Vec<Entry>>| {
            sorted.iter_mut().for_each(Vec::clear);
            for ordinal in (first..keys.len().min(first + BLOCK)).map(|ordinal| ordinal as u32) {
                let hash = keys.get(ordinal).map_or(0, |key| K::hash(key, seed));
                let shard = scale(hash, shards);
                let bucket = (scale(hash, shards * shard_len) - shard * shard_len) as u32;
                sorted[shard].push(Entry { bucket, ordinal, tag: hash as u8 });
            }
        };
        let mut blocks = vec![vec![Vec::new(); shards]; keys.len().min(WAVE).div_ceil(BLOCK)];
        let mut repeats = vec![Repeats::default(); shards];
        let (buckets, ()) = memory::aligned(shards * shard_len * CACHE_LINE, |bytes| {
            let buckets: &mut [Bucket] = bytes.as_chunks_mut().0;
            if let [only] = &mut blocks[..] {
                sort(0, only);
                return insert(keys, buckets, &only[0], &mut repeats[0]);
            }
            process::pool(threads)?.install(|| {
                (0..keys.len()).step_by(WAVE).try_for_each(|wave| {
                    watch.check()?;
                    let numbered = blocks.par_iter_mut().enumerate();
                    numbered.for_each(|(block, sorted)| sort(wave + block * BLOCK, sorted));
                    // A shard takes its ids in scan order, so no repeat depends on the threads.
                    let each_shard =
                        buckets.par_chunks_mut(shard_len).zip(&mut repeats).enumerate();
                    each_shard.try_for_each(|(number, (shard, repeats))| {
                        blocks
                            .iter()
                            .try_for_each(|block| insert(keys, shard, &block[number], repeats))
                    })
                })
            })
        })?;
        Ok((Self { buckets, shard_len, seed }, Repeats::merge(repeats)))
    }

    #[inline]
    fn buckets(&self) -> &[Bucket] {
        self.buckets.as_chunks().0
    }

    #[inline]
    pub fn find<K: Keys>(&self, keys: &K, key: K::Key<'_>) -> u32 {
        self.search(keys, key, K::hash(key, self.seed))
    }

    #[inline]
    fn search<K: Keys>(&self, keys: &K, key: K::Key<'_>, hash: u64) -> u32 {
        let buckets = self.buckets();
        let mut at = scale(hash, buckets.len());
        for _ in 0..MOST_PROBES.min(self.shard_len) {
            let bucket = &buckets[at];
            if let Some(found) = candidates(bucket, hash as u8).find(|&at| keys.holds(at, key)) {
                return found;
            }
            if !is_full(bucket) {
                break;
            }
            at += 1;
            if at.is_multiple_of(self.shard_len) {
                at -= self.shard_len;
            }
        }
        ABSENT
    }

    /// Fills `found` with the ordinals of `wanted`'s keys from `first` on.
    pub fn find_many<K: Keys>(&self, keys: &K, wanted: &K, first: usize, found: &mut [u32]) {
        let buckets = self.buckets();
        let mut hashes = [0; 2 * AHEAD];
        for (first, found) in (first..).step_by(hashes.len()).zip(found.chunks_mut(hashes.len())) {
            let wanted = |slot: usize| wanted.get((first + slot) as u32);
            let hashes = &mut hashes[..found.len()];
            for (slot, hash) in hashes.iter_mut().enumerate() {
                *hash = wanted(slot).map_or(0, |key| K::hash(key, self.seed));
                prefetch(&raw const buckets[scale(*hash, buckets.len())]);
            }
            for (&hash, guess) in hashes.iter().zip(&mut *found) {
                let home = &buckets[scale(hash, buckets.len())];
                *guess = candidates(home, hash as u8).next().unwrap_or(ABSENT);
                if *guess == ABSENT {
                    prefetch(std::ptr::from_ref(home).wrapping_add(1));
                } else {
                    keys.prefetch(*guess);
                }
            }
            found.iter().for_each(|&guess| keys.prefetch_more(guess));
            for (slot, guess) in found.iter_mut().enumerate() {
                if let Some(key) = wanted(slot)
                    && !keys.holds(*guess, key)
                {
                    *guess = self.search(keys, key, hashes[slot]);
                }
            }
        }
    }
}

fn insert<K: Keys>(
    keys: &K,
    shard: &mut [Bucket],
    entries: &[Entry],
    repeats: &mut Repeats,
) -> Result<()> {
    let start = shard.as_ptr();
    let fetch = |entry: &Entry| prefetch(start.wrapping_add(entry.bucket as usize));
    entries.iter().take(AHEAD).for_each(fetch);
    'entries: for (number, entry) in entries.iter().enumerate() {
        entries.get(number + AHEAD).map(fetch);
        let same =
            |&earlier: &u32| keys.get(entry.ordinal).is_some_and(|key| keys.holds(earlier, key));
        let mut at = entry.bucket as usize;
        for _ in 0..MOST_PROBES {
            let bucket = &mut shard[at];
            if let Some(earlier) = candidates(bucket, entry.tag).find(same) {
                repeats.note(earlier, entry.ordinal);
                continue 'entries;
            }
            if !is_full(bucket) {
                let slot = usize::from(bucket[COUNT]);
                bucket[slot] = entry.tag;
                bucket[COUNT] += 1;
                bucket[ORDINALS..].as_chunks_mut().0[slot] = entry.ordinal.to_le_bytes();
                continue 'entries;
            }
            at = if at + 1 == shard.len() { 0 } else { at + 1 };
        }
        return Err(Error::Internal("the ids' hashes collide far too often".into()));
    }
    Ok(())
}
