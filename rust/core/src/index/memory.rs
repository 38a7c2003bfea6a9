//! Big buffers that are read at random.

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};

use crate::{Error, Result};

pub const CACHE_LINE: usize = 64;

/// Makes room for `more` items, on huge pages where the system has them.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() < more {
        items.try_reserve(more).map_err(|_| exhausted(more.saturating_mul(size_of::<T>())))?;
        ask_for_huge_pages(items);
    }
    Ok(())
}

pub fn freeze<T: ArrowNativeType>(mut items: Vec<T>) -> ScalarBuffer<T> {
    items.shrink_to_fit();
    items.into()
}

/// A buffer that starts on a cache line, and is zero wherever `fill` leaves it alone.
pub fn aligned<T>(len: usize, fill: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<(Buffer, T)> {
    let mut bytes: Vec<u8> =
        bytemuck::allocation::try_zeroed_vec(len + CACHE_LINE).map_err(|()| exhausted(len))?;
    ask_for_huge_pages(&bytes);
    let skipped = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
    let result = fill(&mut bytes[skipped..skipped + len])?;
    Ok((Buffer::from_vec(bytes).slice_with_length(skipped, len), result))
}

fn exhausted(bytes: usize) -> Error {
    Error::Io {
        kind: std::io::ErrorKind::OutOfMemory,
        message: format!("there is no memory for {bytes} more bytes of ids"),
    }
}

/// Huge pages spare most page faults while building, and a page-table walk on every lookup.
#[allow(clippy::ptr_arg, reason = "the advice covers the capacity, which a slice does not have")]
fn ask_for_huge_pages<T>(items: &Vec<T>) {
    let bytes = items.capacity() * size_of::<T>();
    if bytes >= 4 << 20 {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents, and the range is widened only to the edges of
        // pages that the allocation lies on. Advising all of them keeps the mapping in one piece,
        // so that it can still grow without a copy.
        unsafe {
            let before = items.as_ptr().addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let start = items.as_ptr().cast::<u8>().wrapping_sub(before);
            libc::madvise(start.cast_mut().cast(), before + bytes, libc::MADV_HUGEPAGE);
        }
    }
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and this one writes no register, flag or memory.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)
        );
    }
    let _ = address;
}
