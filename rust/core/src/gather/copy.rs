//! Copying out of a cache that is far larger than the processor's.

/// Past this, what is asked for would be pushed out again before its turn.
#[cfg(target_arch = "x86_64")]
const MOST_AHEAD: usize = 128 << 10;
/// Up to here, the place of a field's next sample is asked for too.
#[cfg(target_arch = "x86_64")]
const MOST_SHORT: usize = 1 << 10;

/// Copies `from` to `to`, and meanwhile asks for `coming`, which is copied soon.
///
/// A shuffled window is too short for the processor's own prefetcher. One request for each line
/// copied, into the second-level cache, keeps memory busy; a burst of them only stalls.
#[cfg(target_arch = "x86_64")]
pub fn copy(from: &[u8], to: &mut [u8], coming: &[u8]) {
    use std::arch::x86_64::{
        _MM_HINT_T0, _MM_HINT_T1, _mm_loadu_si128, _mm_prefetch, _mm_storeu_si128,
    };

    if coming.is_empty() || coming.len() > MOST_AHEAD {
        return to.copy_from_slice(from);
    }
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    let ask = |at| unsafe { _mm_prefetch::<_MM_HINT_T1>(coming.as_ptr().wrapping_add(at).cast()) };
    if to.len() <= MOST_SHORT {
        // Many short fields are written in turn, and their stores would wait for each line.
        let following = (to.len()..2 * to.len()).step_by(64).map(|at| to.as_ptr().wrapping_add(at));
        // SAFETY: as above.
        following.for_each(|line| unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) });
        (0..coming.len()).step_by(64).chain([coming.len() - 1]).for_each(ask);
        return to.copy_from_slice(from);
    }
    let both = from.len().min(coming.len()) / 64 * 64;
    let lines = from[..both].as_chunks::<64>().0.iter().zip(to[..both].as_chunks_mut::<64>().0);
    for (number, (from, to)) in lines.enumerate() {
        ask(64 * number);
        for at in [0, 16, 32, 48] {
            // SAFETY: both lines hold 16 bytes from `at` on, and neither access needs alignment.
            unsafe {
                let part = _mm_loadu_si128(from.as_ptr().add(at).cast());
                _mm_storeu_si128(to.as_mut_ptr().add(at).cast(), part);
            }
        }
    }
    (both..coming.len()).step_by(64).for_each(ask);
    ask(coming.len() - 1);
    if both < to.len() {
        to[both..].copy_from_slice(&from[both..]);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn copy(from: &[u8], to: &mut [u8], _coming: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_whatever_is_coming() {
        let bytes: Vec<u8> = (1..=255).cycle().take(1300).collect();
        for (len, coming) in (0..1300).flat_map(|len| [0, 1, 64, 130, 1300].map(|it| (len, it))) {
            let mut out = vec![0; len];
            super::copy(&bytes[..len], &mut out, &bytes[..coming]);
            assert_eq!(out, bytes[..len]);
        }
    }
}
