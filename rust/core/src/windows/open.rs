//! Opening `Windows` and `Rows`. Rows are windows of one row, with one field a column.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::holes::Holes;
use super::layout::Layout;
use super::spec::{FieldSpec, Resources, RowsRecipe, Spec, WindowsRecipe};
use super::{Dataset, View};
use crate::cache::Cache;
use crate::cache::store::{Member, Pane, Store};
use crate::gather::Nulls;
use crate::plan::{Plan, Run, Segments};
use crate::saved::Saved;
use crate::scan::Pass;
use crate::scan::series::{self, Series, SeriesColumns};
use crate::sorting::Ordered;
use crate::table::{Options, Request, Rows, Table};
use crate::value::Value;
use crate::{Error, Result, Watch, table};

/// Rows in series and time order, ready to be cut.
pub struct Input {
    pub rows: Arc<dyn Rows>,
    /// The user's own files.
    pub files: Arc<Table>,
    pub columns: SeriesColumns,
    pub series: Series,
    pub saved: Saved,
}

impl From<Ordered> for Input {
    fn from(Ordered { table, columns, series, saved }: Ordered) -> Self {
        Self {
            files: table.original.clone().unwrap_or_else(|| table.clone()),
            rows: table,
            columns,
            series,
            saved,
        }
    }
}

impl Dataset {
    /// With `find_nulls` off, a null that is not allowed fails the batch that meets it.
    pub fn new(
        input: Input,
        spec: Spec,
        resources: Resources,
        find_nulls: bool,
        watch: &Watch,
    ) -> Result<Arc<Self>> {
        let Input { rows, files, columns, series, saved } = input;
        let pass = Pass {
            rows: &*rows,
            pool: &*table::reading_pool(rows.is_remote(), resources.threads)?,
            watch,
        };
        let layout = Layout::new(&spec, &pass, &saved)?;
        let holes =
            if find_nulls { Holes::find(&layout, &pass, &saved)? } else { Holes::default() };
        let (least, greatest) = spec.reach();
        let store = |panes| {
            Arc::new(Store::new(rows.clone(), panes, (greatest - least) as u64, resources.memory))
        };
        Ok(Arc::new(Self {
            store: store(layout.panes),
            times: columns.clock.map(|clock| store(vec![time_pane(clock)])),
            fields: layout.fields,
            vocabularies: layout.vocabularies,
            segments: Segments::new(&series),
            cache: Cache::new(resources.memory, resources.threads),
            identity: xxh3_128(format!("{}\0{}", files.content_hash(), spec.identity()).as_bytes()),
            opening_bytes: rows.bytes_read(),
            rows,
            files,
            columns,
            series,
            saved,
            holes,
            spec,
            resources,
        }))
    }

    /// The anchors of each segment, before any is left out for its nulls.
    pub(super) fn all_runs(&self) -> impl Iterator<Item = Run> {
        let (before, after) = self.spec.margins();
        (0..self.segments.len()).map(move |number| {
            let segment = self.segments.get(number);
            Run::spanning(number, segment.start + before..segment.end - after + 1, self.spec.stride)
        })
    }

    fn no_windows(&self, with_nulls: u64) -> Error {
        let (before, after) = self.spec.margins();
        let longest = (0..self.segments.len())
            .map(|number| self.segments.get(number))
            .map(|segment| segment.end - segment.start)
            .max();
        let (what, cure) = if self.series.cuts.is_empty() {
            ("series", "")
        } else {
            ("stretch without a gap", ", raise max_gap")
        };
        let (first_cure, last_cure) = match self.spec.pad {
            Some(_) => ("Lower min_context", "lower min_horizon"),
            None => ("Shorten the window", "pass `pad`"),
        };
        let why = match longest {
            None => "it holds no rows".into(),
            Some(_) if with_nulls > 0 => {
                format!("all {with_nulls} hold a null. Pass nulls=\"mask\" to keep them")
            }
            Some(longest) => format!(
                "one needs {} rows, and the longest {what} has {longest}. {first_cure}{cure}, or \
                 {last_cure}",
                before + after
            ),
        };
        let first = &self.files.files[0].object;
        Error::Data(format!("{} gives no windows: {why}", &first.name[..first.root_len]))
    }
}

pub(super) fn time_pane(clock: crate::scan::time::Clock) -> Pane {
    Pane::Fixed {
        dtype: clock.dtype,
        members: vec![Member::flat(clock.column)],
        tells_nulls: false,
    }
}

impl View {
    pub fn open_windows(
        WindowsRecipe { location, resources, spec }: WindowsRecipe,
        watch: &Watch,
    ) -> Result<Self> {
        let ordered =
            Ordered::open(&location, &spec.table_options(&resources), spec.ordering(), watch)?;
        let data = Dataset::new(ordered.into(), spec, resources, true, watch)?;
        let all = Plan::new(data.spec.stride, data.all_runs());
        let before_nulls = all.len();
        let plan = data.holes.apply(all, &data.fields, &data.segments, &*data.rows)?;
        if plan.is_empty() {
            return Err(data.no_windows(before_nulls));
        }
        Self::whole(data, plan)
    }

    pub fn open_rows(
        RowsRecipe { location, resources, columns, nulls }: RowsRecipe,
        watch: &Watch,
    ) -> Result<Self> {
        let request =
            |name: &String| Request { may_be_absent: nulls.is_lenient(), ..Request::named(name) };
        let names: Option<indexmap::IndexSet<_>> =
            columns.as_ref().map(|columns| columns.iter().map(|(_, name)| name).collect());
        let options = Options {
            columns: names.map(|names| names.into_iter().map(request).collect()),
            may_be_absent: nulls.is_lenient(),
            ..resources.table_options()
        };
        let table = Arc::new(Table::open(location.list(watch)?, &options, watch)?);
        let own_names = || {
            table
                .columns()
                .iter()
                .map(|column| (column.name.clone(), column.name.clone()))
                .collect()
        };
        let field = |(name, source): (String, String)| {
            let column = &table.columns()[super::layout::column_of(&*table, &source)?];
            let as_objects = column.scalar.fixed().is_none() || column.lists.contains(&None);
            Ok(FieldSpec {
                name,
                columns: vec![source],
                has_column_axis: false,
                offsets: vec![0],
                has_time_axis: false,
                dtype: None,
                as_objects,
                is_target: false,
                // None says it all.
                nulls: if as_objects { Nulls::Keep } else { nulls },
                fill: Value::Int(0),
            })
        };
        let spec = Spec {
            fields: columns
                .unwrap_or_else(own_names)
                .into_iter()
                .map(field)
                .collect::<Result<_>>()?,
            stride: 1,
            ..Spec::default()
        };
        let pass = Pass { rows: &*table, pool: &*table.reading_pool(resources.threads)?, watch };
        let series = series::scan(&pass, &SeriesColumns::default())?.unwrap_or_default();
        let input = Input {
            rows: table.clone(),
            files: table,
            columns: SeriesColumns::default(),
            series,
            saved: Saved::default(),
        };
        let data = Dataset::new(input, spec, resources, false, watch)?;
        let plan = Plan::new(1, data.all_runs());
        Self::whole(data, plan)
    }

    /// The view of `plan` with all fields and no bounds.
    pub fn whole(data: Arc<Dataset>, plan: Plan) -> Result<Self> {
        let view = Self {
            stores: vec![data.store.clone()],
            fields: data.fields.clone(),
            dropped_targets: Vec::new(),
            plan: Arc::new(plan),
            scope: Default::default(),
            future: None,
            data,
        };
        let (needed, budget) = (view.gather().sample_bytes() as u64, view.data.cache.budget);
        if needed > budget {
            return Err(Error::Argument(format!(
                "memory is {budget} bytes, but one sample takes {needed}. Raise `memory` well \
                 above that"
            )));
        }
        Ok(view)
    }
}
