//! The core of rowpane: indexes sample ids, orders samples and cuts windows out of Parquet.

pub mod atomic_file;
pub mod error;
pub mod index;
pub mod order;
pub mod process;
pub mod storage;
pub mod watch;

pub use error::{Error, Result};
pub use watch::Watch;
