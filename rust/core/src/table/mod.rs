//! Logical rows: all files end to end, with path keys as columns, types widened and lists exploded.

mod columns;
mod convert;
mod describe;
mod explode;
mod location;
mod open;
mod path_keys;
mod read;
pub mod write;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;

pub use columns::{Request, common_root};
pub use convert::convert;
pub use describe::describe;
pub use location::Location;
pub use open::{Options, reading_pool};

use self::columns::Origin;
use crate::cast::Misfit;
use crate::catalog::ParquetFile;
use crate::decode::Decoder;
use crate::dtype::Scalar;
use crate::{Error, Result, nested};

/// Columns to read together. Each has a page or two in memory, so more would not stay bounded.
pub const BUNDLE: usize = 8;

/// The path of a row's file below `common_root`. It stays the same as files come and go.
pub const FILE_COLUMN: &str = "__file__";
/// The number of a stored row among all files. The elements of an exploded list share it.
pub const ROW_COLUMN: &str = "__row__";
/// In a sorted copy, the row of the original table.
pub const ORIGINAL_ROW_COLUMN: &str = "__original_row__";

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub scalar: Scalar,
    /// The lists around the values, outermost first, each with its width if the schema fixes one.
    pub lists: Vec<Option<usize>>,
}

impl Column {
    /// The type of the arrays that `Rows::read` gives.
    pub fn carrier(&self) -> DataType {
        nested::list_type(self.scalar.carrier(), self.lists.len())
    }
}

/// What is known about one column of one chunk without reading it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub decoded_bytes_per_row: f64,
    /// The memory that reading it takes beside its result.
    pub scratch_bytes: u64,
    pub may_hold_nulls: bool,
    /// For a list column, the values a row on average.
    pub values_per_row: f64,
}

/// Gets a batch of rows: the number of the first, and one carrier array for each column asked for.
pub type Sink<'a> = dyn FnMut(u64, &[ArrayRef]) -> Result<()> + 'a;

/// Rows that the later stages can scan, cache and cut windows from.
pub trait Rows: Send + Sync {
    fn columns(&self) -> &[Column];

    /// Where each chunk starts, and last the number of rows. A chunk is read as one; none is empty.
    fn chunk_starts(&self) -> &[u64];

    fn facts(&self, chunk: usize, column: usize) -> Facts;

    /// Decodes `rows`, which lie in one chunk, in order. Never waits for another pool job.
    fn read(&self, rows: Range<u64>, columns: &[usize], sink: &mut Sink<'_>) -> Result<()>;

    /// Names a row as the user would look for it: "row 7 of a.parquet".
    fn place(&self, row: u64) -> String;

    fn bytes_read(&self) -> u64;

    fn is_remote(&self) -> bool;

    /// How many columns to ask one `read` for.
    fn bundle(&self) -> usize {
        BUNDLE
    }

    fn num_rows(&self) -> u64 {
        self.chunk_starts().last().copied().unwrap_or(0)
    }

    fn num_chunks(&self) -> usize {
        self.chunk_starts().len() - 1
    }

    fn chunk_rows(&self, chunk: usize) -> Range<u64> {
        self.chunk_starts()[chunk]..self.chunk_starts()[chunk + 1]
    }

    fn chunk_of(&self, row: u64) -> usize {
        self.chunk_starts().partition_point(|&start| start <= row) - 1
    }

    /// About how large one column of a chunk is once decoded.
    fn decoded_bytes(&self, chunk: usize, column: usize) -> u64 {
        let rows = self.chunk_rows(chunk);
        (self.facts(chunk, column).decoded_bytes_per_row * (rows.end - rows.start) as f64) as u64
    }

    /// Like `decoded_bytes`, for all columns together.
    fn chunk_bytes(&self, chunk: usize) -> u64 {
        (0..self.columns().len()).map(|column| self.decoded_bytes(chunk, column)).sum()
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.columns().iter().position(|column| column.name == name)
    }

    /// The error for a value in the batch that starts at `first_row`.
    fn misfit(&self, column: usize, first_row: u64, misfit: Misfit) -> Error {
        let (name, place) =
            (&self.columns()[column].name, self.place(first_row + misfit.at as u64));
        Error::Data(format!("column '{name}' at {place} {}", misfit.why))
    }
}

/// A row group that holds rows.
#[derive(Clone, Debug)]
pub struct Part {
    pub file: usize,
    pub row_group: usize,
    /// Its logical rows, among all files.
    pub rows: Range<u64>,
    /// Its first stored row, in its file and among all files.
    first_in_file: u64,
    first_stored: u64,
}

pub struct Table {
    pub files: Vec<ParquetFile>,
    pub parts: Vec<Part>,
    columns: Vec<Column>,
    /// By column, then by file.
    origins: Vec<Vec<Origin>>,
    /// The columns whose elements are the rows. The first one decides how many there are.
    exploded: Vec<usize>,
    chunk_starts: Vec<u64>,
    decoder: Decoder,
    is_remote: bool,
    /// The table that this one is a sorted copy of, so that errors name the user's own files.
    pub original: Option<Arc<Table>>,
    /// A shared lock on a sorted copy, which keeps it from being deleted as unused.
    pub lease: Option<std::fs::File>,
}
