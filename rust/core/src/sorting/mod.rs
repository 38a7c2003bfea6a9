//! A table in series and time order: the user's own files, or else a sorted copy of them.

mod copies;
mod job;

use std::sync::Arc;

pub use job::SortJob;

use crate::saved::Saved;
use crate::scan::Pass;
use crate::scan::series::{self, Series, SeriesColumns};
use crate::scan::time::{Clock, gap_of};
use crate::table::{Location, Options, Request, Rows, Table};
use crate::value::Value;
use crate::{Error, Result, Watch};

/// The columns that give rows their order, by name.
#[derive(Clone, Copy, Debug)]
pub struct Ordering<'a> {
    pub series: &'a [String],
    pub time: Option<&'a str>,
    pub max_gap: Option<&'a Value>,
}

impl<'a> Ordering<'a> {
    pub fn requests(self) -> impl Iterator<Item = Request> + use<'a> {
        let time = self.time.map(|name| Request { is_time: true, ..Request::named(name) });
        self.series.iter().map(Request::named).chain(time)
    }

    pub fn columns(&self, table: &Table) -> Result<SeriesColumns> {
        let find = |name: &str| {
            table
                .column(name)
                .ok_or_else(|| Error::Internal(format!("column '{name}' was not opened")))
        };
        let keys = self.series.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
        if let Some(list) =
            keys.iter().map(|&key| &table.columns()[key]).find(|column| !column.lists.is_empty())
        {
            return Err(Error::Data(format!(
                "column '{}' holds lists, so it cannot be a series key",
                list.name
            )));
        }
        let clock = self.time.map(|name| Clock::new(table, find(name)?)).transpose()?;
        let max_gap =
            self.max_gap.zip(clock).map(|(gap, clock)| gap_of(gap, clock.dtype)).transpose()?;
        Ok(SeriesColumns { keys, clock, max_gap })
    }
}

pub struct Ordered {
    pub table: Arc<Table>,
    pub columns: SeriesColumns,
    pub series: Series,
    /// The parent of the catalog entries of all further passes.
    pub saved: Saved,
}

impl Ordered {
    /// Fails with `Error::Unsorted` while a sorted copy is needed and not there.
    pub fn open(
        location: &Location,
        options: &Options,
        ordering: Ordering<'_>,
        watch: &Watch,
    ) -> Result<Self> {
        let table = Arc::new(Table::open(location.list(watch)?, options, watch)?);
        let columns = ordering.columns(&table)?;
        let settings = (table.columns(), &options.explode, &columns.keys, columns.clock);
        let saved = Saved::new(options.cache_dir.as_deref(), "table", &table, &settings);
        let scan = |table: &Table, saved: &Saved| {
            let pass = Pass { rows: table, pool: &*table.reading_pool(options.threads)?, watch };
            let is_trivial = columns.keys.is_empty() && columns.clock.is_none();
            if is_trivial {
                series::scan(&pass, &columns)
            } else {
                saved.child("series", &columns.max_gap).or_compute(|| series::scan(&pass, &columns))
            }
        };
        let disorder = match scan(&table, &saved)? {
            Ok(series) => return Ok(Self { table, columns, series, saved }),
            Err(disorder) => disorder,
        };
        let folder = copies::folder(options.cache_dir.as_deref());
        let job = SortJob::new(disorder.describe(&*table), table, columns.clone(), &saved, &folder);
        let Some(copy) = job.finished_copy() else {
            copies::remove_unused(&folder);
            return Err(Error::Unsorted(Arc::new(job)));
        };
        let saved = saved.child("copy", &copy.identity_hash());
        match scan(&copy, &saved)? {
            Ok(series) => Ok(Self { table: Arc::new(copy), columns, series, saved }),
            Err(_) => Err(Error::Data(format!(
                "{} is not sorted; delete it, and it will be made again",
                job.path.display()
            ))),
        }
    }
}
