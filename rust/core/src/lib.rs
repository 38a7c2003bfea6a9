//! The core of rowpane: indexes sample ids, orders samples and cuts windows out of Parquet.

pub mod atomic_file;
pub mod cast;
pub mod catalog;
pub mod decode;
pub mod dtype;
pub mod error;
pub mod index;
pub mod iso_time;
pub mod keys;
pub mod nested;
pub mod order;
pub mod process;
pub mod saved;
pub mod storage;
pub mod table;
pub mod table_ids;
pub mod watch;

pub use error::{Error, Result};
pub use watch::Watch;
