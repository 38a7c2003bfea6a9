//! The core of rowpane: indexes sample ids, orders samples and cuts windows out of Parquet.

mod atomic_file;
pub mod cache;
pub mod cast;
mod catalog;
mod decode;
pub mod dtype;
pub mod error;
pub mod gather;
pub mod index;
pub mod iso_time;
pub mod keys;
pub mod memory;
mod nested;
pub mod order;
pub mod pending;
mod plan;
pub mod process;
pub mod saved;
pub mod scan;
pub mod sorting;
mod starts;
pub mod storage;
pub mod stored;
pub mod table;
pub mod table_ids;
mod value;
pub mod watch;
pub mod windows;

pub use error::{Error, Result};
pub use watch::Watch;
