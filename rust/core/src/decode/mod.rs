//! Column chunks, or slices of them, into Arrow arrays. Damage comes out as an error with a name.

mod claims;
mod numbers;
mod pages;
mod restart;
mod runs;

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use arrow_array::{Array, ArrayRef};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection, RowSelector};
use parquet::errors::ParquetError;

pub use restart::Restarts;

use self::numbers::Numbers;
use self::pages::{AsRowGroups, Purpose, Splice};
use crate::catalog::{self, ColumnChunk, Leaf, ParquetFile};
use crate::error::catch_panic;
use crate::process::{PerProcess, lock};
use crate::{Error, Result, nested};

/// A flat column is mostly decoded in one batch, while its pages are in the processor's cache.
/// Batches of 8,192 rows, which take turns among the columns, were a fifth slower.
const BATCH_ROWS: u64 = 1 << 17;
/// Batches of wide numbers, lists, text and bytes shrink to about this many bytes a column.
const BATCH_BYTES: u64 = 512 << 10;
/// A batch of elements, or of rows in which no column is stored.
const SMALL_BATCH: u64 = 1 << 15;
/// A local column is read in pieces of this size.
pub const READ_STEP: u64 = 1 << 20;
/// pyarrow, Spark and arrow-rs close a page at this many rows.
const USUAL_PAGE_ROWS: u64 = 20_000;
/// Maps are dropped and made again past this many pages (16 MiB).
const MOST_MAPPED_PAGES: usize = 1 << 19;

#[derive(Default)]
struct Maps {
    by_chunk: HashMap<usize, Arc<Mutex<Option<Arc<Restarts>>>>>,
    pages: usize,
}

/// What the reads of one table share.
#[derive(Default)]
pub struct Decoder {
    pub bytes_read: Arc<AtomicU64>,
    maps: PerProcess<Mutex<Maps>>,
}

/// One column chunk of one file.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub decoder: &'a Decoder,
    pub file: &'a ParquetFile,
    pub row_group: usize,
    pub slot: usize,
}

impl<'a> Stored<'a> {
    pub fn leaf(&self) -> &'a Leaf {
        self.file.leaf(self.slot)
    }

    pub fn chunk(&self) -> &'a ColumnChunk {
        &self.file.row_groups[self.row_group].chunks[self.slot]
    }

    pub fn rows(&self) -> u64 {
        self.file.row_groups[self.row_group].rows
    }

    /// About how large the whole chunk is once decoded.
    pub fn decoded_bytes(&self) -> u64 {
        let offsets = 4 * self.rows() * self.leaf().lists.len() as u64;
        offsets
            + match self.leaf().scalar.as_ref().ok().and_then(|scalar| scalar.fixed()) {
                Some(dtype) => self.chunk().levels * dtype.size() as u64,
                None => self.chunk().levels * 4 + self.chunk().unpacked_bytes,
            }
    }

    pub fn restarts(&self, count_elements: bool) -> Result<Arc<Restarts>> {
        // A chunk never moves while its decoder lives, so its address names it.
        let (key, maps) = (std::ptr::from_ref(self.chunk()) as usize, self.decoder.maps.get());
        // The slices of a chunk are often read at once: one maps it, and the others wait.
        let slot = lock(maps).by_chunk.entry(key).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(known) =
            slot.clone().filter(|known| known.elements.is_some() || !count_elements)
        {
            return Ok(known);
        }
        let found = Arc::new(Restarts::find(self, count_elements)?);
        let mut maps = lock(maps);
        if maps.pages > MOST_MAPPED_PAGES {
            *maps = Maps::default();
        }
        maps.pages += found.pages.len() + 4;
        Ok(slot.insert(found).clone())
    }

    pub fn damaged(&self, why: impl Display) -> Error {
        let (name, group) = (&self.leaf().name, self.row_group);
        catalog::damaged(
            &self.file.object,
            format_args!("column '{name}' of row group {group}: {why}"),
        )
    }

    /// Runs the `parquet` crate, which reports damage by errors and by panics.
    fn guard<T>(
        &self,
        splice: &Splice,
        work: impl FnOnce() -> Result<T, ParquetError>,
    ) -> Result<T> {
        let outcome = catch_panic(|| work().map_err(|error| Error::Internal(error.to_string())));
        outcome.map_err(|error| match (splice.failure(), error) {
            (Some(own), _) => own,
            (None, Error::Internal(why)) => self.damaged(why),
            (None, other) => other,
        })
    }

    /// A remote page or two are skipped through for less than a map of the pages would cost.
    fn reads_from_start(&self, rows: &Range<u64>) -> bool {
        rows.start == 0
            || (self.file.object.backend.is_remote() && rows.start < 2 * USUAL_PAGE_ROWS)
    }

    /// The bytes that hold `rows`, and how many rows of them come first.
    fn splice(&self, rows: &Range<u64>) -> Result<(Splice, u64)> {
        let chunk = self.chunk();
        if self.reads_from_start(rows) {
            let share =
                (rows.end + USUAL_PAGE_ROWS.min(self.rows() / 4)) as f64 / self.rows() as f64;
            let guess = chunk.data_start
                + ((chunk.bytes.end - chunk.data_start) as f64 * share).ceil() as u64;
            let splice = Splice::new(
                self,
                0..0,
                chunk.bytes.clone(),
                guess.min(chunk.bytes.end),
                Purpose::Values,
            );
            return Ok((splice, rows.start));
        }
        let pages = &self.restarts(false)?.pages;
        let from = pages[pages.partition_point(|page| page.row <= rows.start) - 1];
        let beyond = pages[pages.partition_point(|page| page.row < rows.end)..].iter();
        let end = beyond
            .filter(|page| !page.has_fragment || page.row > rows.end)
            .map(|page| page.offset)
            .next();
        let end = end.unwrap_or(chunk.bytes.end);
        let dictionary =
            if from.needs_dictionary { chunk.bytes.start..pages[0].offset } else { 0..0 };
        let splice = Splice::new(self, dictionary, from.offset..end, end, Purpose::Values);
        Ok((splice, rows.start - from.row + u64::from(from.has_fragment)))
    }
}

/// Maps the pages of remote `chunks` side by side, since each takes some round trips. A pool could
/// be full of readers that wait for these very maps, so the threads are new.
fn map_together(chunks: &[Stored<'_>]) -> Result<()> {
    std::thread::scope(|scope| {
        let start = |&stored| {
            let map = move || catch_panic(|| Stored::restarts(&stored, false));
            // A chunk that gets no thread is mapped when it is read.
            std::thread::Builder::new().spawn_scoped(scope, map).ok()
        };
        let threads: Vec<_> = chunks.iter().filter_map(start).collect();
        threads
            .into_iter()
            .filter_map(|thread| thread.join().ok())
            .try_for_each(|map| map.map(drop))
    })
}

/// Hands out some rows of a column chunk, batch by batch.
pub struct LeafReader<'a> {
    stored: Stored<'a>,
    splice: Splice,
    /// The rows of the splice that come before the next batch.
    skip: u64,
    batch_rows: u64,
    /// The rows that are left.
    rows: Range<u64>,
    /// The shortcut, for as long as it understands the pages.
    numbers: Option<Numbers>,
    /// Made at its first use.
    arrow: Option<ParquetRecordBatchReader>,
}

impl<'a> LeafReader<'a> {
    /// The rows in each batch of a joint read of `chunks`, but the last.
    pub fn batch_rows(chunks: &[Stored<'_>]) -> u64 {
        let rows = |stored: &Stored<'_>| {
            BATCH_BYTES / (stored.decoded_bytes() / stored.rows().max(1)).max(1)
        };
        chunks.iter().map(rows).min().unwrap_or(SMALL_BATCH).clamp(1, BATCH_ROWS)
    }

    /// Readers of the same `rows` of chunks of one row group, whose batches line up.
    pub fn open_all(chunks: &[Stored<'a>], rows: Range<u64>) -> Result<Vec<Self>> {
        let object = chunks.first().map(|stored| &stored.file.object);
        let remote = object.filter(|object| object.backend.is_remote());
        if remote.is_some() && chunks.len() > 1 && !chunks[0].reads_from_start(&rows) {
            map_together(chunks)?;
        }
        let splices =
            chunks.iter().map(|stored| stored.splice(&rows)).collect::<Result<Vec<_>>>()?;
        if let Some(object) = remote {
            let wanted = splices
                .iter()
                .flat_map(|(splice, _)| splice.expected().map(move |range| (splice, range)));
            let (owners, ranges): (Vec<_>, Vec<_>) = wanted.unzip();
            for ((owner, range), bytes) in
                owners.iter().zip(&ranges).zip(object.read_ranges(&ranges)?)
            {
                owner.supply(range.start, bytes);
            }
        }
        let batch_rows = Self::batch_rows(chunks);
        let open = |(&stored, (splice, skip)): (&Stored<'a>, (Splice, u64))| {
            let is_flat = stored.leaf().descriptor.max_rep_level() == 0;
            let numbers = is_flat.then(|| Numbers::open(&stored, &splice, skip)).flatten();
            Self { stored, splice, skip, batch_rows, rows: rows.clone(), numbers, arrow: None }
        };
        Ok(chunks.iter().zip(splices).map(open).collect())
    }

    /// The elements of a column of lists from this reader's first row on, without their offsets.
    /// It may stop at any point, or go past the last row.
    pub fn elements(self) -> impl Iterator<Item = Result<ArrayRef>> {
        let mut numbers = Numbers::open(&self.stored, &self.splice, self.skip);
        std::iter::from_fn(move || {
            shortcut(numbers.as_mut()?, &self.splice, SMALL_BATCH as usize).transpose()
        })
    }

    fn open_arrow(&self) -> Result<ParquetRecordBatchReader> {
        let Self { stored, splice, skip, .. } = self;
        let left = self.rows.end - self.rows.start;
        let levels =
            stored.leaf().levels.as_ref().ok_or_else(|| stored.damaged("it cannot be read"))?;
        let selection = vec![RowSelector::skip(*skip as usize), RowSelector::select(left as usize)];
        stored.guard(splice, || {
            ParquetRecordBatchReader::try_new_with_row_groups(
                levels,
                &AsRowGroups(splice, stored),
                self.batch_rows.min(left).max(1) as usize,
                (*skip > 0).then(|| RowSelection::from(selection)),
            )
        })
    }

    /// The next batch: lists of the file's own value type, without the structs around them.
    #[allow(clippy::should_implement_trait)]
    pub fn next(&mut self) -> Result<ArrayRef> {
        let wanted = self.batch_rows.min(self.rows.end - self.rows.start) as usize;
        if let Some(numbers) = &mut self.numbers {
            if let Some(array) =
                shortcut(numbers, &self.splice, wanted)?.filter(|array| array.len() == wanted)
            {
                self.rows.start += wanted as u64;
                if self.rows.is_empty() {
                    self.numbers = None;
                    self.splice.release();
                }
                return Ok(array);
            }
            self.numbers = None;
            (self.splice, self.skip) = self.stored.splice(&self.rows)?;
        }
        let reader = self.arrow.take().map_or_else(|| self.open_arrow(), Ok)?;
        let reader = self.arrow.insert(reader);
        let batch = self.stored.guard(&self.splice, || Ok(reader.next().transpose()?))?;
        let array =
            batch.map(|batch| batch.column(0).clone()).filter(|array| array.len() >= wanted);
        let array = array
            .ok_or_else(|| self.stored.damaged("it holds fewer rows than the footer claims"))?;
        self.rows.start += wanted as u64;
        let plain = nested::map_leaf(&array, &|leaf| Ok(leaf.clone()));
        Ok(plain.map_err(|misfit| self.stored.damaged(misfit.why))?.slice(0, wanted))
    }
}

/// `None` where the Arrow reader must take over. A failure of the storage is not tried again.
fn shortcut(numbers: &mut Numbers, splice: &Splice, levels: usize) -> Result<Option<ArrayRef>> {
    let array = catch_panic(|| Ok(numbers.next(levels))).ok().flatten();
    splice.failure().map_or(Ok(array), Err)
}
