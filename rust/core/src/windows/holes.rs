//! Nulls, as far as they decide which windows there are.

use std::ops::Range;

use super::layout::Layout;
use crate::Result;
use crate::cache::store::{Member, Pane};
use crate::cast::Misfit;
use crate::gather::{Field, Nulls};
use crate::plan::{Plan, Segment, Segments};
use crate::saved::Saved;
use crate::scan::Pass;
use crate::scan::nulls::{self, NullSearch, RowRanges};
use crate::table::Rows;

/// The null rows of one column of one field.
struct Hole {
    field: String,
    column: usize,
    search: usize,
}

/// What must be known about the columns of `field` before a batch is made of them.
pub fn searches_of(field: &Field, pane: &Pane, rows: &dyn Rows) -> Vec<NullSearch> {
    let (members, nulls) = match pane {
        Pane::Fixed { members, dtype, .. } => (members.clone(), !field.nulls.allows_null(*dtype)),
        Pane::Objects { column } => {
            (vec![Member::flat(*column)], matches!(field.nulls, Nulls::Error | Nulls::Skip))
        }
    };
    let search = |Member { column, shape, .. }| {
        let is_float = rows.columns()[column].scalar.fixed().is_some_and(|dtype| dtype.is_float());
        NullSearch { column, shape, nulls, nans: is_float && field.nulls == Nulls::Skip }
    };
    members.into_iter().filter(|member| nulls || !member.shape.is_empty()).map(search).collect()
}

#[derive(Default)]
pub struct Holes {
    holes: Vec<Hole>,
    found: Vec<RowRanges>,
}

impl Holes {
    /// Looks now, so that a null is an error when opening rather than hours into a job.
    pub fn find(layout: &Layout, pass: &Pass<'_>, saved: &Saved) -> Result<Self> {
        let (mut holes, mut searches) = (Vec::new(), Vec::new());
        for field in &layout.fields {
            for wanted in searches_of(field, &layout.panes[field.pane], pass.rows) {
                let column = wanted.column;
                let search =
                    searches.iter().position(|known| *known == wanted).unwrap_or(searches.len());
                searches.extend((search == searches.len()).then_some(wanted));
                holes.push(Hole { field: field.name.clone(), column, search });
            }
        }
        if searches.is_empty() {
            return Ok(Self::default());
        }
        let found: Vec<RowRanges> =
            saved.child("nulls", &searches).or_compute(|| nulls::scan(pass, &searches))?;
        holes.retain(|hole| !found[hole.search].is_empty());
        Ok(Self { holes, found })
    }

    /// The null rows of `hole` in `segment`, each with the anchors whose `field` would hold them.
    fn hits(
        &self,
        hole: &Hole,
        field: &Field,
        segment: Segment,
    ) -> impl Iterator<Item = (Range<i64>, Range<i64>)> {
        let all = &self.found[hole.search];
        let met = all[all.partition_point(|rows| rows.end as i64 <= segment.start)..].iter();
        let met = met.map(move |rows| {
            segment.start.max(rows.start as i64)..segment.end.min(rows.end as i64)
        });
        met.take_while(|rows| !rows.is_empty()).flat_map(move |rows| {
            let stretches = field.offsets.iter().flat_map(|run| run.stretches());
            stretches.map(move |offsets| {
                (rows.clone(), rows.start - (offsets.end - 1)..rows.end - offsets.start)
            })
        })
    }

    /// Leaves out the windows that `nulls="skip"` bans, and fails if another holds a null.
    pub fn apply(
        &self,
        mut plan: Plan,
        fields: &[Field],
        segments: &Segments,
        rows: &dyn Rows,
    ) -> Result<Plan> {
        let with_field = self
            .holes
            .iter()
            .filter_map(|hole| Some((hole, fields.iter().find(|field| field.name == hole.field)?)));
        let (skipped, refused): (Vec<_>, Vec<_>) =
            with_field.partition(|(_, field)| field.nulls == Nulls::Skip);
        if !skipped.is_empty() {
            plan = plan.without(|segment| {
                let hits = skipped
                    .iter()
                    .flat_map(|(hole, field)| self.hits(hole, field, segments.get(segment)));
                nulls::union(hits.map(|(_, anchors)| anchors))
            });
        }
        for (hole, field) in refused {
            let (least, greatest) =
                field.offsets.iter().fold((i64::MAX, i64::MIN), |(low, high), run| {
                    (low.min(run.first), high.max(run.last()))
                });
            for run in plan.runs() {
                let whole = segments.get(run.segment);
                let near = Segment {
                    start: whole.start.max(run.anchor + least),
                    end: whole.end.min(run.last(plan.stride) + greatest + 1),
                    ..whole
                };
                if let Some((null_rows, _)) = self
                    .hits(hole, field, near)
                    .find(|(_, anchors)| run.within(anchors.clone(), plan.stride).count > 0)
                {
                    let why = format!(
                        "is null, and '{}' cannot hold that under nulls=\"{}\". Pass \
                         nulls=\"mask\" to fill it in, or nulls=\"skip\" to leave its windows out",
                        field.name,
                        if field.nulls == Nulls::Keep { "keep" } else { "error" }
                    );
                    return Err(rows.misfit(
                        hole.column,
                        null_rows.start as u64,
                        Misfit { at: 0, why },
                    ));
                }
            }
        }
        Ok(plan)
    }
}
