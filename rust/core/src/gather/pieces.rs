//! Cutting a window into pieces, each of which is one copy out of one block, or padding.

use std::ops::Range;

use super::Gather;
use super::field::{OffsetRun, Pad};
use crate::plan::Segment;

/// One sample to gather.
#[derive(Clone, Debug)]
pub struct Window {
    pub anchor: i64,
    pub segment: Segment,
    /// Target rows outside these are treated as padding.
    pub bounds: Range<i64>,
    /// In a forecast, the rows of the future table that follow the anchor.
    pub future: Range<i64>,
}

/// Which store, and which of its blocks.
pub type Source = (usize, usize);

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub field: usize,
    /// The first of its `len` rows in the field's output.
    pub place: usize,
    pub len: usize,
    /// `None` for constant padding.
    pub source: Option<Source>,
    pub pane: usize,
    pub row: u64,
    /// 0 repeats one row, which is edge padding.
    pub step: usize,
    pub series: usize,
    /// Its window starts in an earlier block.
    pub is_overhang: bool,
}

impl Piece {
    pub fn is_edge(&self) -> bool {
        self.step == 0
    }

    pub fn rows(&self) -> Range<u64> {
        self.row..self.row + ((self.len - 1) * self.step) as u64 + 1
    }
}

impl Gather<'_> {
    /// Appends the pieces of `window`. Together they cover each row of the sample once.
    pub(super) fn cut(&self, sample: usize, window: &Window, pieces: &mut Vec<Piece>) {
        for (number, field) in self.fields.iter().enumerate() {
            for run in &field.offsets {
                let Segment { series, start, end } = window.segment;
                let (store, pane, anchor, rows) = match field.future_pane.filter(|_| run.first >= 0)
                {
                    Some(pane) => (1, pane, window.future.start, window.future.clone()),
                    None if run.is_target => (
                        0,
                        field.pane,
                        window.anchor,
                        start.max(window.bounds.start)..end.min(window.bounds.end),
                    ),
                    None => (0, field.pane, window.anchor, start..end),
                };
                let place = sample * field.rows() + run.place;
                let blank = Piece {
                    field: number,
                    place,
                    len: 0,
                    source: None,
                    pane,
                    row: 0,
                    step: 0,
                    series,
                    is_overhang: false,
                };
                let first_row =
                    if store == 0 { start.max(anchor + self.least_offset) } else { anchor };
                self.cut_run(run, anchor, rows, (store, first_row), blank, pieces);
            }
        }
    }

    fn cut_run(
        &self,
        run: &OffsetRun,
        anchor: i64,
        rows: Range<i64>,
        (store, first_row): (usize, i64),
        blank: Piece,
        pieces: &mut Vec<Piece>,
    ) {
        let before = |row: i64| match row - (anchor + run.first) {
            distance if run.step == 1 => distance.clamp(0, run.len),
            distance => (distance + run.step - 1).div_euclid(run.step).clamp(0, run.len),
        };
        let mut push = |places: Range<i64>, row: Option<i64>, step: i64| {
            let mut piece = Piece {
                place: blank.place + places.start as usize,
                len: (places.end - places.start) as usize,
                ..blank
            };
            let Some(row) = row else {
                pieces.push(piece);
                return places.end;
            };
            let block = self.stores[store].block_of(row as u64);
            let held = self.stores[store].block_rows(block);
            let end = if step == 0 { places.end } else { places.end.min(before(held.end as i64)) };
            (piece.len, piece.source, piece.row, piece.step) =
                ((end - places.start) as usize, Some((store, block)), row as u64, step as usize);
            piece.is_overhang = first_row < held.start as i64;
            pieces.push(piece);
            end
        };
        let edge = |row| (self.pad == Some(Pad::Edge) && !rows.is_empty()).then_some(row);
        let (mut place, inside_end) = (before(rows.start), before(rows.end.max(rows.start)));
        if place > 0 {
            push(0..place, edge(rows.start), 0);
        }
        while place < inside_end {
            place = push(place..inside_end, Some(anchor + run.first + place * run.step), run.step);
        }
        if inside_end < run.len {
            push(inside_end..run.len, edge(rows.end - 1), 0);
        }
    }
}
