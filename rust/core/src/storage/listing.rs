//! Which files a file, folder or glob stands for, and in which order.

use std::collections::HashSet;
use std::io::ErrorKind;

use globset::GlobBuilder;

use super::{Object, StorageOptions, local};
use crate::{Error, Result, Watch};

const PARQUET_EXTENSIONS: [&str; 4] = ["parquet", "parq", "pq", "pqt"];

/// The data files of `locations`: in the order given, and in natural order within each.
pub fn list(locations: &[String], options: &StorageOptions, watch: &Watch) -> Result<Vec<Object>> {
    if locations.is_empty() {
        return Err(Error::Argument("the list of paths is empty; give at least one".into()));
    }
    let mut objects = Vec::new();
    for location in locations {
        objects.extend(list_one(location, options, watch)?);
    }
    let mut seen = HashSet::new();
    match objects.iter().find(|object| !seen.insert(&object.name)) {
        Some(twice) => Err(Error::Argument(format!(
            "{} is listed twice, which would repeat its rows; list each file once",
            twice.name
        ))),
        None => Ok(objects),
    }
}

fn find(
    location: &str,
    depth: usize,
    _: &StorageOptions,
    watch: &Watch,
) -> Result<Option<Vec<Object>>> {
    local::find(location, depth, watch)
}

fn list_one(location: &str, options: &StorageOptions, watch: &Watch) -> Result<Vec<Object>> {
    let missing =
        |why: &str| Error::Io { kind: ErrorKind::NotFound, message: format!("{location}: {why}") };
    // A name that exists is taken literally, even with brackets in it.
    let (found, glob) =
        match (find(location, usize::MAX, options, watch)?, location.find(['*', '?', '[', '{'])) {
            (Some(found), _) if found.iter().any(|object| below_root(object).is_empty()) => {
                return Ok(found);
            }
            (Some(found), _) => (found, None),
            (None, Some(wildcard)) => {
                let split = location[..wildcard]
                    .rfind(std::path::is_separator)
                    .map_or(0, |slash| slash + 1);
                let (root, pattern) = location.split_at(split);
                let pattern = pattern.trim_end_matches('/');
                let found =
                    find(if root.is_empty() { "." } else { root }, usize::MAX, options, watch)?;
                let glob = GlobBuilder::new(pattern).literal_separator(true).build();
                let glob = glob.map_err(|why| Error::Argument(format!("{location}: {why}")))?;
                (found.unwrap_or_default(), Some(glob.compile_matcher()))
            }
            (None, None) => return Err(missing("no such file or folder")),
        };
    let tables = table_roots(&found);
    let mut files: Vec<Object> = found
        .into_iter()
        .filter(|object| {
            let path = below_root(object);
            let named = glob.as_ref().is_some_and(|glob| glob.is_match(path));
            // A glob may also name the folders that hold the files.
            let inside = glob.as_ref().is_none_or(|glob| {
                path.match_indices('/').any(|(end, _)| glob.is_match(&path[..end]))
            });
            let ends_in_wildcard = location.ends_with('*');
            !path.split('/').any(is_hidden)
                && if named && !ends_in_wildcard {
                    true
                } else {
                    (named || inside) && looks_like_parquet(object)
                }
        })
        .collect();
    if let Some((root, kind)) =
        tables.iter().find(|(root, _)| files.iter().any(|file| file.name.starts_with(root)))
    {
        return Err(Error::Data(format!(
            "{root} is {kind} table, whose folder also holds dead files. Pass the list of its live \
             files instead: `DeltaTable(path).file_uris()`, or the paths of `table.scan().plan_files()`"
        )));
    }
    if files.is_empty() {
        return Err(missing(
            "no Parquet files there (names that start with `.` or `_` are skipped)",
        ));
    }
    files.sort_by(|a, b| {
        let parts = a.name.split('/').zip(b.name.split('/'));
        let natural = parts.map(|(a, b)| natural_order(a, b)).find(|order| order.is_ne());
        natural.unwrap_or_else(|| a.name.cmp(&b.name))
    });
    Ok(files)
}

fn below_root(object: &Object) -> &str {
    &object.name[object.root_len..]
}

/// Compares runs of digits as numbers, so `part-2` comes before `part-010`.
fn natural_order(a: &str, b: &str) -> std::cmp::Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            if !run[0].is_ascii_digit() {
                return (run[0], 0, run);
            }
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            (b'0', digits.len(), digits)
        })
    }
    runs(a).cmp(runs(b)).then_with(|| a.cmp(b))
}

/// Writers keep their markers, checksums and logs under such names. `_year=2024` is a path key.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Hive and Trino write files with no extension. A damaged file must fail rather than vanish, so
/// only a file that is neither named nor starts like Parquet is left out.
fn looks_like_parquet(object: &Object) -> bool {
    let name = object.name.rsplit('/').next().unwrap_or_default();
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    extension.is_some_and(|extension| PARQUET_EXTENSIONS.contains(&extension.as_str()))
        || (object.size >= 4
            && object.read(0..4).map_or(true, |start| start == b"PAR1"[..])
            && !name.ends_with(".tmp"))
}

/// The folders among `found` that a table format manages.
fn table_roots(found: &[Object]) -> Vec<(String, &'static str)> {
    let root_of = |object: &Object| {
        let before = |marker: &str| {
            let from = object.root_len.saturating_sub(1);
            object.name[from..].find(marker).map(|at| object.name[..=from + at].to_owned())
        };
        let iceberg =
            object.name.ends_with(".metadata.json").then(|| before("/metadata/")).flatten();
        before("/_delta_log")
            .map(|root| (root, "a Delta"))
            .or(iceberg.map(|root| (root, "an Iceberg")))
    };
    let mut roots: Vec<_> = found.iter().filter_map(root_of).collect();
    roots.dedup();
    roots
}
