//! Between times and rows. Without a time column, a row's time is its position in its series.

use std::ops::Range;

use super::{Dataset, View};
use crate::dtype::DType;
use crate::scan::nulls::{self, RowRanges};
use crate::scan::read_ranges;
use crate::scan::time::{Clock, tick_of};
use crate::value::Value;
use crate::{Result, Watch};

/// Two passes tell 2^28 times apart, and one is enough for most data.
const BUCKETS: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Bucket {
    count: u64,
    least: i64,
    greatest: i64,
}

impl Bucket {
    const EMPTY: Self = Self { count: 0, least: i64::MAX, greatest: i64::MIN };

    fn add(&mut self, other: Self) {
        *self = Self {
            count: self.count + other.count,
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
        };
    }
}

impl Dataset {
    pub(super) fn tick_of(&self, time: &Value) -> Result<i64> {
        tick_of(time, self.columns.clock.map_or(DType::INT64, |clock| clock.dtype))
    }

    /// Each series' first row at or after `tick`, or its end.
    pub(super) fn rows_at(&self, tick: i64, watch: &Watch) -> Result<Vec<i64>> {
        let all = (0..self.series.len()).map(|series| self.series.rows(series));
        let Some(clock) = self.columns.clock else {
            return Ok(all
                .map(|rows| (rows.start + tick.max(0) as u64).min(rows.end) as i64)
                .collect());
        };
        let count_earlier = |chunk| {
            let mut counts = Vec::new();
            self.rows.read(
                self.rows.chunk_rows(chunk),
                &[clock.column],
                &mut |first, arrays| {
                    let ticks = clock.ticks(&*self.rows, first, &arrays[0])?;
                    counts.extend(self.series.within(first..first + ticks.len() as u64).map(
                        |(series, rows)| {
                            let own =
                                &ticks[(rows.start - first) as usize..(rows.end - first) as usize];
                            (series, own.partition_point(|&time| time < tick) as i64)
                        },
                    ));
                    Ok(())
                },
            )?;
            Ok(counts)
        };
        self.saved.child("rows", &tick).or_compute(|| {
            let mut found: Vec<_> = all.map(|rows| rows.start as i64).collect();
            self.pass(watch, |pass| {
                pass.fold(&[clock.column], count_earlier, |counts| {
                    counts.into_iter().for_each(|(series, count)| found[series] += count);
                    true
                })
            })?;
            Ok(found)
        })
    }
}

impl View {
    /// For each share, the time of the row that has that share of this view's rows before it.
    pub fn time_cutoffs(&self, shares: &[f64], watch: &Watch) -> Result<Vec<i64>> {
        let own_rows = || (0..self.data.series.len()).map(|series| self.own_rows(series));
        let total: u64 = own_rows().map(|rows| (rows.end - rows.start) as u64).sum();
        let cutoff =
            |share: &f64| match ((share * total as f64).round() as u64, self.data.columns.clock) {
                (rank, _) if rank >= total => Ok(i64::MAX),
                (rank, Some(clock)) => self
                    .data
                    .saved
                    .child("cutoff", &(self.fingerprint(), total, rank))
                    .or_compute(|| self.tick_at(clock, rank, watch)),
                (rank, None) => {
                    let up_to = |position: i64| -> u64 {
                        let rows = own_rows().zip(&self.data.series.starts);
                        rows.map(|(rows, &start)| {
                            ((start as i64 + position + 1).clamp(rows.start, rows.end) - rows.start)
                                as u64
                        })
                        .sum()
                    };
                    Ok(crate::plan::partition_point(self.data.rows.num_rows(), |position| {
                        up_to(position as i64) <= rank
                    }) as i64)
                }
            };
        shares.iter().map(cutoff).collect()
    }

    fn own_rows_within(&self, rows: Range<u64>) -> RowRanges {
        let mut ranges = Vec::new();
        for (series, part) in self.data.series.within(rows) {
            let own = self.own_rows(series);
            let shared = part.start.max(own.start as u64)..part.end.min(own.end as u64);
            if !shared.is_empty() {
                nulls::extend(&mut ranges, shared);
            }
        }
        ranges
    }

    /// Narrows a histogram down until the bucket that holds `rank` holds one time only.
    fn tick_at(&self, clock: Clock, mut rank: u64, watch: &Watch) -> Result<i64> {
        let rows = &*self.data.rows;
        let (mut least, mut greatest) = self.data.series.ticks.unwrap_or((0, 0));
        while least < greatest {
            let shift = (greatest.abs_diff(least).ilog2() + 1).saturating_sub(BUCKETS.ilog2());
            let count_chunk = |chunk| {
                let mut buckets = vec![Bucket::EMPTY; BUCKETS];
                read_ranges(
                    rows,
                    &self.own_rows_within(rows.chunk_rows(chunk)),
                    &[clock.column],
                    &mut |first, arrays| {
                        for &tick in clock
                            .ticks(rows, first, &arrays[0])?
                            .iter()
                            .filter(|&tick| (least..=greatest).contains(tick))
                        {
                            buckets[(tick.abs_diff(least) >> shift) as usize].add(Bucket {
                                count: 1,
                                least: tick,
                                greatest: tick,
                            });
                        }
                        Ok(())
                    },
                )?;
                Ok(buckets)
            };
            let mut all = vec![Bucket::EMPTY; BUCKETS];
            self.data.pass(watch, |pass| {
                pass.fold(&[clock.column], count_chunk, |buckets| {
                    all.iter_mut().zip(buckets).for_each(|(all, bucket)| all.add(bucket));
                    true
                })
            })?;
            let holds_rank = |bucket: &&Bucket| {
                rank.checked_sub(bucket.count).inspect(|&rest| rank = rest).is_none()
            };
            (least, greatest) = all
                .iter()
                .find(holds_rank)
                .map_or((greatest, greatest), |bucket| (bucket.least, bucket.greatest));
        }
        Ok(least)
    }
}
