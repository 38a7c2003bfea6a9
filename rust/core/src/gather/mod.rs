//! Blocks into a batch.

mod copy;
mod field;
mod finish;
mod output;
mod pieces;
mod whole;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

pub use field::{Field, Nulls, OffsetRun, Pad, Scale};
pub use output::{Output, Values};
pub use pieces::Window;

use self::output::{Canvas, Tiles};
use self::pieces::{Piece, Source};
use self::whole::{Pattern, Whole};
use crate::cache::store::Store;
use crate::cache::{Cache, Need, hull};
use crate::storage::REMOTE_READERS;
use crate::{Result, Watch, process};

/// A batch is shared out among threads in parts of about this size; a smaller one is not worth it.
const BYTES_PER_JOB: usize = 2 << 20;

/// What one sample lacks of one block. It is cut again when the block is there, since scattered
/// offsets make far more pieces than a large request could keep.
#[derive(Clone)]
struct Miss {
    source: Source,
    sample: usize,
    rows: Range<u64>,
    is_overhang: bool,
}

pub struct Gather<'a> {
    pub cache: &'a Cache,
    /// The data, and in a forecast the future table.
    pub stores: &'a [Arc<Store>],
    pub fields: &'a [Field],
    pub pad: Option<Pad>,
    pub least_offset: i64,
}

impl Gather<'_> {
    /// About how much of a batch one sample takes.
    pub fn sample_bytes(&self) -> usize {
        let bytes = |field: &Field| {
            let (store, pane) = (&self.stores[0], &self.stores[0].panes[field.pane]);
            field.rows().saturating_mul(
                store.row_bytes(field.pane) + if field.has_mask { pane.width() } else { 0 },
            )
        };
        self.fields.iter().map(bytes).fold(0, usize::saturating_add)
    }

    /// The `samples` windows that `windows` gives. Must be called on a pool.
    pub fn run(
        &self,
        samples: usize,
        windows: &(dyn Fn(Range<usize>) -> Vec<Window> + Sync),
        watch: &Watch,
    ) -> Result<Vec<Output>> {
        let canvases = self
            .fields
            .iter()
            .map(|field| Canvas::new(field, &self.stores[0], samples))
            .collect::<Result<Vec<_>>>()?;
        let pattern = self.pattern();
        let bytes = self.sample_bytes().max(size_of_val(&pattern.pieces[..]));
        let per_job = (BYTES_PER_JOB / bytes.max(1)).max(1);
        let job = |job: usize| {
            watch.check()?;
            let samples = job * per_job..samples.min((job + 1) * per_job);
            self.copy_resident(&canvases, &pattern, samples.start, &windows(samples))
        };
        let mut missing = (0..samples.div_ceil(per_job))
            .into_par_iter()
            .map(job)
            .collect::<Result<Vec<_>>>()?
            .concat();
        if !missing.is_empty() {
            missing.sort_by_key(|miss| (miss.source, miss.sample));
            match self.stores.iter().any(|store| store.rows.is_remote()) {
                true => process::pool(Some(REMOTE_READERS))?
                    .install(|| self.copy_missing(&canvases, &missing, windows, watch))?,
                false => self.copy_missing(&canvases, &missing, windows, watch)?,
            }
        }
        let mut outputs = Vec::new();
        canvases.into_iter().try_for_each(|canvas| canvas.finish(&mut outputs))?;
        Ok(outputs)
    }

    /// Writes the padding and whatever is in the cache, from sample `first` on, and tells what is
    /// left.
    fn copy_resident(
        &self,
        canvases: &[Canvas<'_>],
        pattern: &Pattern,
        first: usize,
        windows: &[Window],
    ) -> Result<Vec<Miss>> {
        let mut needs = Needs::new(self.stores);
        let (mut wholes, mut pieces) = (Vec::with_capacity(windows.len()), Vec::new());
        for (sample, window) in (first..).zip(windows) {
            match self.place_of(pattern, window) {
                Some((block, rows)) => wholes.push(Whole {
                    sample,
                    series: window.segment.series,
                    row: rows.start,
                    need: needs.add((0, block), rows),
                }),
                None => self.cut(sample, window, &mut pieces),
            }
        }
        let need_of = |piece: &Piece| Some(needs.add(piece.source?, piece.rows()));
        let numbers: Vec<_> = pieces.iter().map(need_of).collect();
        let blocks = self.cache.resident(&needs.list);

        let (mut missing, mut tiles) = (Vec::<Miss>::new(), Tiles::default());
        missing.extend(wholes.extract_if(.., |whole| blocks[whole.need].is_none()).map(|whole| {
            Miss {
                source: (0, needs.list[whole.need].block),
                sample: whole.sample,
                rows: whole.row..whole.row + pattern.rows(),
                is_overhang: false,
            }
        }));
        for piece in &pattern.pieces {
            // SAFETY: a sample is whole or cut, and a whole one is written here or in
            // `copy_missing`.
            unsafe {
                canvases[piece.field].copy_each(
                    piece,
                    &self.stores[0],
                    &wholes,
                    &blocks,
                    &mut tiles,
                )
            }?;
        }
        for (piece, number) in pieces.iter().zip(numbers) {
            let canvas = &canvases[piece.field];
            match (piece.source, number.and_then(|number| blocks[number].as_deref())) {
                // SAFETY: `cut` made each piece once, and it is written here or in `copy_missing`.
                (None, _) => unsafe { canvas.pad(piece) },
                // SAFETY: as above.
                (Some((store, _)), Some(block)) => unsafe {
                    canvas.copy(piece, &self.stores[store], block, &mut tiles, &[])?
                },
                (Some(source), None) => {
                    let sample = piece.place / self.fields[piece.field].rows();
                    let mut own = missing.iter_mut().rev().take_while(|miss| miss.sample == sample);
                    match own.find(|miss| miss.source == source) {
                        Some(miss) => miss.rows = hull(&miss.rows, &piece.rows()),
                        None => missing.push(Miss {
                            source,
                            sample,
                            rows: piece.rows(),
                            is_overhang: piece.is_overhang,
                        }),
                    }
                }
            }
        }
        Ok(missing)
    }

    /// Goes block by block, so that a request of any spread decodes each once and fits the budget.
    fn copy_missing(
        &self,
        canvases: &[Canvas<'_>],
        misses: &[Miss],
        windows: &(dyn Fn(Range<usize>) -> Vec<Window> + Sync),
        watch: &Watch,
    ) -> Result<()> {
        let mut waiting: Vec<_> = misses.chunk_by(|a, b| a.source == b.source).collect();
        // Blocks that others are decoding come last, so that threads do not queue for the same one.
        for patient in [false, true] {
            let try_block = |misses: &&[Miss]| {
                let source = misses[0].source;
                let need = Need {
                    store: &self.stores[source.0],
                    block: source.1,
                    rows: misses
                        .iter()
                        .fold(misses[0].rows.clone(), |rows, miss| hull(&rows, &miss.rows)),
                    is_overhang: misses.iter().all(|miss| miss.is_overhang),
                };
                let Some(block) = self.cache.get(&need, patient, watch)? else { return Ok(false) };
                let (mut pieces, mut tiles) = (Vec::new(), Tiles::default());
                for &Miss { sample, .. } in *misses {
                    self.cut(sample, &windows(sample..sample + 1)[0], &mut pieces);
                    for piece in pieces.drain(..).filter(|piece| piece.source == Some(source)) {
                        // SAFETY: a sample's pieces of one block were all copied or all missed, a
                        // miss is listed once, and a block that was copied is not tried again.
                        unsafe {
                            canvases[piece.field].copy(&piece, need.store, &block, &mut tiles, &[])
                        }?;
                    }
                }
                Ok(true)
            };
            let done =
                waiting.par_iter().with_max_len(1).map(try_block).collect::<Result<Vec<bool>>>()?;
            waiting = waiting
                .into_iter()
                .zip(done)
                .filter(|(_, done)| !done)
                .map(|(pieces, _)| pieces)
                .collect();
        }
        Ok(())
    }
}

/// The blocks that a job reads, each once.
struct Needs<'a> {
    stores: &'a [Arc<Store>],
    list: Vec<Need<'a>>,
    numbers: HashMap<Source, usize>,
}

impl<'a> Needs<'a> {
    fn new(stores: &'a [Arc<Store>]) -> Self {
        Self { stores, list: Vec::new(), numbers: HashMap::default() }
    }

    /// Notes that `rows` of a block are needed, and gives that block's number in the list.
    #[inline]
    fn add(&mut self, source @ (store, block): Source, rows: Range<u64>) -> usize {
        let number = *self.numbers.entry(source).or_insert(self.list.len());
        match self.list.get_mut(number) {
            Some(need) => need.rows = hull(&need.rows, &rows),
            None => {
                self.list.push(Need { store: &self.stores[store], block, rows, is_overhang: false })
            }
        }
        number
    }
}
