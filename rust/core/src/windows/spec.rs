//! What the user asked for. The binding passes it as JSON.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::dtype::DType;
use crate::gather::{Nulls, Pad};
use crate::sorting::Ordering;
use crate::table::{Location, Options, Request};
use crate::value::Value;

/// What a source may use. It never changes which samples there are.
#[derive(Clone, Deserialize)]
pub struct Resources {
    pub memory: u64,
    pub threads: Option<usize>,
    pub cache_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldSpec {
    pub name: String,
    pub columns: Vec<String>,
    pub has_column_axis: bool,
    pub offsets: Vec<i64>,
    pub has_time_axis: bool,
    pub dtype: Option<DType>,
    /// The values come as Python objects.
    pub as_objects: bool,
    pub is_target: bool,
    pub nulls: Nulls,
    pub fill: Value,
}

/// The settings that decide which windows there are, and what they hold.
#[derive(Clone, Default, Deserialize)]
pub struct Spec {
    pub series: Vec<String>,
    pub time: Option<String>,
    pub fields: Vec<FieldSpec>,
    pub stride: u64,
    pub dtype: Option<DType>,
    pub pad: Option<Pad>,
    pub min_context: Option<i64>,
    pub min_horizon: Option<i64>,
    pub max_gap: Option<Value>,
    /// Columns to turn into codes, with their values unless those are to be found.
    pub vocabulary: Vec<(String, Option<Vec<Value>>)>,
    pub explode: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct WindowsRecipe {
    pub location: Location,
    pub resources: Resources,
    pub spec: Spec,
}

#[derive(Clone, Deserialize)]
pub struct RowsRecipe {
    pub location: Location,
    pub resources: Resources,
    /// Batch keys and their columns. `None` is all columns.
    pub columns: Option<Vec<(String, String)>>,
    pub nulls: Nulls,
}

impl Spec {
    pub fn ordering(&self) -> Ordering<'_> {
        Ordering {
            series: &self.series,
            time: self.time.as_deref(),
            max_gap: self.max_gap.as_ref(),
        }
    }

    /// The columns of `fields`, after those that order the rows.
    pub fn requests<'a>(&self, fields: impl Iterator<Item = &'a FieldSpec>) -> Vec<Request> {
        let of_fields = fields
            .flat_map(|field| field.columns.iter().map(|name| (name, field.nulls.is_lenient())));
        let mut requests: IndexMap<_, _> =
            self.ordering().requests().map(|request| (request.name.clone(), request)).collect();
        for (name, may_be_absent) in of_fields {
            let fresh = || Request { may_be_absent, ..Request::named(name) };
            requests.entry(name.clone()).or_insert_with(fresh).may_be_absent &= may_be_absent;
        }
        requests.into_values().collect()
    }

    pub fn table_options(&self, resources: &Resources) -> Options {
        let mut columns = self.requests(self.fields.iter());
        let unread: Vec<_> = self
            .explode
            .iter()
            .filter(|&name| columns.iter().all(|request| request.name != *name))
            .collect();
        columns.extend(unread.into_iter().map(Request::named));
        Options {
            columns: Some(columns),
            explode: self.explode.clone(),
            ..resources.table_options()
        }
    }

    /// The least and the greatest offset of all fields.
    pub fn reach(&self) -> (i64, i64) {
        let offsets = || self.fields.iter().flat_map(|field| &field.offsets).copied();
        (offsets().min().unwrap_or(0), offsets().max().unwrap_or(0))
    }

    /// The rows that an anchor needs before it, and from it on.
    pub fn margins(&self) -> (i64, i64) {
        match (self.pad, self.reach()) {
            (Some(_), _) => (self.min_context.unwrap_or(0), self.min_horizon.unwrap_or(1)),
            (None, (least, greatest)) => ((-least).max(0), (greatest + 1).max(0)),
        }
    }

    /// Part of the fingerprint, which saved states hold: it must never change for the same
    /// settings.
    pub fn identity(&self) -> String {
        let fields: Vec<_> =
            self.fields.iter().map(|field| (&field.name, &field.columns, &field.offsets)).collect();
        serde_json::json!([self.series, self.time, fields, self.stride, self.pad, self.explode])
            .to_string()
    }
}

impl Resources {
    pub fn table_options(&self) -> Options {
        Options { threads: self.threads, cache_dir: self.cache_dir.clone(), ..Options::default() }
    }
}
