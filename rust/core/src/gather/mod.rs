//! Blocks into a batch.

mod copy;
mod field;
mod finish;
mod output;
mod pieces;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

pub use field::{Field, Nulls, OffsetRun, Pad, Scale};
pub use output::{Output, Values};
pub use pieces::Window;

use self::output::{Canvas, Tiles};
use self::pieces::{Piece, Source};
use crate::cache::store::{PaneData, Store};
use crate::cache::{Block, Cache, Need, hull};
use crate::table::REMOTE_READERS;
use crate::{Result, Watch, process};

/// A batch is shared out among threads in parts of about this size; a smaller one is not worth it.
const BYTES_PER_JOB: usize = 2 << 20;
/// Memory is asked for about this far ahead of the copy, and two samples at least.
const BYTES_AHEAD: usize = 4 << 10;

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
        let runs: usize = self.fields.iter().map(|field| field.offsets.len()).sum();
        let per_job =
            (BYTES_PER_JOB / self.sample_bytes().max(runs * size_of::<Piece>()).max(1)).max(1);
        let job = |job: usize| {
            watch.check()?;
            let mut pieces = Vec::with_capacity(per_job.min(samples) * (self.fields.len() + 1));
            let samples = job * per_job..samples.min((job + 1) * per_job);
            for (sample, window) in samples.clone().zip(&windows(samples)) {
                self.cut(sample, window, &mut pieces);
            }
            self.copy_resident(&canvases, runs, pieces)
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

    fn need(&self, (store, block): Source, piece: &Piece) -> Need<'_> {
        Need {
            store: &self.stores[store],
            block,
            rows: piece.rows(),
            is_overhang: piece.is_overhang,
        }
    }

    /// Writes the padding and whatever is in the cache, and tells what is left.
    fn copy_resident(
        &self,
        canvases: &[Canvas<'_>],
        runs: usize,
        pieces: Vec<Piece>,
    ) -> Result<Vec<Miss>> {
        let (mut needs, mut numbers) = (Vec::<Need<'_>>::new(), HashMap::default());
        let mut last = None;
        let need_of = |piece: &Piece| {
            let source = piece.source?;
            // The fields of one sample mostly lie in one block.
            let number = match last {
                Some((known, number)) if known == source => number,
                _ => *numbers.entry(source).or_insert_with(|| {
                    needs.push(self.need(source, piece));
                    needs.len() - 1
                }),
            };
            last = Some((source, number));
            needs[number].rows = hull(&needs[number].rows, &piece.rows());
            Some(number)
        };
        let numbers: Vec<_> = pieces.iter().map(need_of).collect();
        let blocks = self.cache.resident(&needs);
        let block_of = |piece: usize| blocks[(*numbers.get(piece)?)?].as_deref();
        let (mut missing, mut tiles) = (Vec::<Miss>::new(), Tiles::default());
        let ahead = runs * (BYTES_AHEAD / self.sample_bytes().max(1)).clamp(2, 16);
        for (number, piece) in pieces.iter().enumerate() {
            let coming = block_of(number + ahead).map(|block| (block, &pieces[number + ahead]));
            let coming = coming.map_or(&[][..], |(block, piece)| {
                source_bytes(block, piece, canvases[piece.field].row_bytes())
            });
            // SAFETY: `cut` made each piece once, and it is written here or in `copy_missing`.
            unsafe {
                match (piece.source, block_of(number)) {
                    (None, _) => canvases[piece.field].pad(piece),
                    (Some((store, _)), Some(block)) => canvases[piece.field].copy(
                        piece,
                        &self.stores[store],
                        block,
                        &mut tiles,
                        coming,
                    )?,
                    (Some(source), None) => {
                        let sample = piece.place / self.fields[piece.field].rows();
                        let mut own =
                            missing.iter_mut().rev().take_while(|miss| miss.sample == sample);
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

/// The bytes that a piece will copy, if they lie in a row.
fn source_bytes<'a>(block: &'a Block, piece: &Piece, row_bytes: usize) -> &'a [u8] {
    match &block.panes[piece.pane] {
        PaneData::Fixed { values, .. } if piece.step == 1 => {
            &values[(piece.row - block.rows.start) as usize * row_bytes..][..piece.len * row_bytes]
        }
        _ => &[],
    }
}
