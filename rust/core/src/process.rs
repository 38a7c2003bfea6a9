//! State that a fork must not inherit: thread pools, and anything behind a lock.
//!
//! A forked child has its parent's memory but none of its threads, so an inherited pool never
//! runs its jobs and an inherited lock may stay locked for good.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

/// More threads than this only contend for memory bandwidth, so the default stops here.
const MOST_DEFAULT_THREADS: usize = 16;

/// Variables in which launchers give the number of ranks on this machine.
const LOCAL_RANK_COUNTS: [&str; 5] = [
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_NTASKS_PER_NODE",
];

/// This process's id. A batch asks dozens of times, so the system is asked once after each fork.
#[cfg(unix)]
pub fn id() -> u32 {
    use std::sync::atomic::{AtomicBool, AtomicU32};

    static KNOWN: AtomicU32 = AtomicU32::new(0);
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    extern "C" fn forget() {
        KNOWN.store(0, Ordering::Relaxed);
    }
    if let known @ 1.. = KNOWN.load(Ordering::Relaxed) {
        return known;
    }
    let id = std::process::id();
    // Threads that race may each register it, which is harmless. A lock could be inherited held.
    // SAFETY: the handler only stores to an atomic, which a child may do.
    if IS_WATCHED.load(Ordering::Acquire)
        || unsafe { libc::pthread_atfork(None, None, Some(forget)) } == 0
    {
        IS_WATCHED.store(true, Ordering::Release);
        KNOWN.store(id, Ordering::Relaxed);
    }
    id
}

#[cfg(not(unix))]
pub use std::process::id;

struct Stamped<T> {
    pid: u32,
    value: T,
}

/// A value that each process builds for itself, at its first use.
///
/// The parent's value is leaked in a child, since dropping it could wait on threads that are gone.
pub struct PerProcess<T> {
    current: AtomicPtr<Stamped<T>>,
    owns: PhantomData<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }

    /// Threads that race may each run `build`; one result is kept and the others are dropped.
    pub fn get_or_init(&self, build: impl FnOnce() -> T) -> &T {
        let pid = id();
        let seen = self.current.load(Ordering::Acquire);
        // SAFETY: a published pointer comes from `Box::into_raw` and is freed only by `drop`.
        if let Some(stamped) = unsafe { seen.as_ref() }
            && stamped.pid == pid
        {
            return &stamped.value;
        }
        let fresh = Box::into_raw(Box::new(Stamped { pid, value: build() }));
        match self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire) {
            // SAFETY: `fresh` is now published, and lives as long as `self`.
            Ok(_) => unsafe { &(*fresh).value },
            // SAFETY: `fresh` was never shared. Another thread of this process published `winner`.
            Err(winner) => unsafe {
                drop(Box::from_raw(fresh));
                &(*winner).value
            },
        }
    }
}

impl<T: Send + Sync + Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        self.get_or_init(T::default)
    }
}

impl<T: Send + Sync> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: `&mut self` excludes other users, and the pointer came from `Box::into_raw`.
        unsafe {
            if current.as_ref().is_some_and(|stamped| stamped.pid == id()) {
                drop(Box::from_raw(current));
            }
        }
    }
}

/// Locks `mutex`. Poison is ignored: the panic behind it has already become someone's error.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static SIBLING_WORKERS: AtomicUsize = AtomicUsize::new(1);

/// Tells this process that it is one of `workers` that read at once for the same rank.
pub fn share_cores_with(workers: usize) {
    SIBLING_WORKERS.store(workers.max(1), Ordering::Relaxed);
}

/// This process's share of the cores that affinity and the cgroup quota allow.
pub fn default_threads() -> usize {
    static CORES_PER_RANK: PerProcess<usize> = PerProcess::new();
    let per_rank = CORES_PER_RANK.get_or_init(|| {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        let count = |name: &&str| rank_count(&std::env::var(name).ok()?);
        cores_per_rank(allowed, affinities(), LOCAL_RANK_COUNTS.iter().find_map(count).unwrap_or(1))
    });
    (per_rank / SIBLING_WORKERS.load(Ordering::Relaxed)).clamp(1, MOST_DEFAULT_THREADS)
}

/// Slurm writes counts such as `8(x3),4`. The first is the largest.
fn rank_count(text: &str) -> Option<usize> {
    text.trim().split(['(', ',']).next()?.parse().ok().filter(|&count| count > 0)
}

/// A rank that its launcher has pinned to cores of its own does not divide them again. A quota,
/// which shows as fewer cores allowed than pinned, is always shared.
fn cores_per_rank(allowed: usize, affinities: Option<(usize, usize)>, ranks: usize) -> usize {
    let shared = match affinities {
        Some((own, launcher)) if allowed >= own => launcher.max(own),
        _ => allowed,
    };
    allowed.min(shared / ranks)
}

/// How many cores this process and its parent may run on.
#[cfg(target_os = "linux")]
fn affinities() -> Option<(usize, usize)> {
    let cores = |pid: u32| {
        // SAFETY: all zeros is an empty set, and the call writes no more than the size it is given.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            let status = libc::sched_getaffinity(pid as libc::pid_t, size_of_val(&set), &mut set);
            (status == 0).then(|| libc::CPU_COUNT(&set) as usize)
        }
    };
    cores(0).zip(cores(std::os::unix::process::parent_id()))
}

#[cfg(not(target_os = "linux"))]
fn affinities() -> Option<(usize, usize)> {
    None
}

/// This process's pool of that size. Every parallel call goes through one: rayon's global pool
/// cannot be rebuilt after a fork.
pub fn pool(threads: Option<usize>) -> Result<Arc<ThreadPool>> {
    static POOLS: PerProcess<Mutex<HashMap<usize, Arc<ThreadPool>>>> = PerProcess::new();
    let threads = threads.unwrap_or_else(default_threads).max(1);
    let mut pools = lock(POOLS.get());
    if let Some(pool) = pools.get(&threads) {
        return Ok(pool.clone());
    }
    let builder = ThreadPoolBuilder::new().num_threads(threads);
    let pool =
        builder.thread_name(|number| format!("rowpane-{number}")).build().map_err(|why| {
            Error::Argument(format!("cannot start {threads} threads ({why}); lower `threads`"))
        })?;
    Ok(pools.entry(threads).or_insert(Arc::new(pool)).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_cores_once() {
        assert_eq!(cores_per_rank(64, Some((64, 64)), 8), 8);
        assert_eq!(cores_per_rank(8, Some((8, 64)), 8), 8, "pinned by the launcher");
        assert_eq!(cores_per_rank(32, Some((32, 64)), 8), 8, "pinned to a socket");
        assert_eq!(cores_per_rank(16, Some((64, 64)), 8), 2, "under a quota");
        assert_eq!(cores_per_rank(4, Some((4, 64)), 1), 4, "pinned by the user");
        assert_eq!(cores_per_rank(16, None, 4), 4);
    }

    #[test]
    fn rank_counts_are_read_as_launchers_write_them() {
        let read = ["8", " 4\n", "8(x3),4", "2,1", "0", "", "many"].map(rank_count);
        assert_eq!(read, [Some(8), Some(4), Some(8), Some(2), None, None, None]);
    }
}
