//! A tracing product's export as Parquet: each row is a record for that product's layout.

use bytes::Bytes;
use tailsight_model::{Recording, SourceId};

use super::columns::{Cell, Columns};
use super::{Fault, File, guarded};
use crate::exports::{Member, Node, SAMPLE, Tool};

/// What a list puts between its own name and those of its elements' fields.
const WRAPPERS: &[&str] = &["list", "element", "item", "array", "bag", "key_value", "entries"];

pub(super) struct Export {
    tool: &'static Tool,
    fields: Fields,
}

/// Lists inside lists are left out.
#[derive(Default)]
struct Fields {
    plain: Vec<(Bytes, usize)>,
    lists: Vec<(Bytes, Vec<(Bytes, usize)>)>,
    leaves: Vec<usize>,
}

impl Export {
    pub(super) fn of(file: &File) -> Option<Export> {
        let fields = Fields::of(file);
        let plain = fields.plain.iter().map(|it| it.0.clone());
        let titles = Vec::from_iter(plain.chain(fields.lists.iter().map(|it| it.0.clone())));
        if !Tool::may_have_columns(&titles) || file.group_count() == 0 {
            return None;
        }
        let sample = guarded(|| {
            let mut columns = Columns::open(file, 0, &fields.leaves)?;
            let rows = 0..columns.advance()?.min(SAMPLE);
            Ok(Vec::from_iter(rows.map(|row| fields.record(&columns, row))))
        });
        Some(Export { tool: Tool::of(&sample.ok()?)?, fields })
    }

    pub(super) fn read(
        &self,
        file: &File,
        source: SourceId,
        recording: &mut Recording,
        faults: &mut Vec<Fault>,
    ) {
        super::spans::read_rows(file, &self.fields.leaves, recording, faults, |row, piece| {
            let record = self.fields.record(row.columns, row.at);
            self.tool.read_record(&record, source, || row.place(), piece);
        });
    }
}

impl Fields {
    fn of(file: &File) -> Fields {
        let mut fields = Fields::default();
        for (leaf, column) in file.metadata().schema_descr().columns().iter().enumerate() {
            let parts = column.path().parts();
            let is_wrapper = |part: &&String| WRAPPERS.contains(&part.as_str());
            let outside = parts.iter().skip(1).take_while(|it| !is_wrapper(it)).count() + 1;
            let (list, inside) = parts.split_at(outside.min(parts.len()));
            let inside = Vec::from_iter(inside.iter().skip_while(is_wrapper).map(String::as_str));
            let (list, inside) = (Bytes::from(list.join(".")), Bytes::from(inside.join(".")));
            match (column.max_rep_level(), fields.lists.last_mut()) {
                (0, _) => fields.plain.push((parts.join(".").into(), leaf)),
                (1, Some((name, members))) if *name == list => members.push((inside, leaf)),
                (1, _) => fields.lists.push((list, vec![(inside, leaf)])),
                _ => continue,
            }
            fields.leaves.push(leaf);
        }
        fields
    }

    fn record(&self, columns: &Columns, row: usize) -> Node {
        let object = |fields: &[(Bytes, usize)], nth: usize| -> Vec<Member> {
            let member = |(key, leaf): &(Bytes, usize)| {
                Some((key.clone(), node(columns[*leaf].entries(row).get(nth)?)?))
            };
            fields.iter().filter_map(member).collect()
        };
        let lists = self.lists.iter().map(|(name, fields)| {
            let elements = 0..columns[fields[0].1].entries(row).len();
            let element = |nth| (Bytes::new(), Node::of(object(fields, nth)));
            (name.clone(), Node::of(elements.map(element).collect()))
        });
        Node::of(object(&self.plain, 0).into_iter().chain(lists).collect())
    }
}

fn node(cell: &Cell) -> Option<Node> {
    let raw = match cell {
        Cell::Null => return None,
        // A UUID is stored as its 16 bytes.
        Cell::Bytes(text) if text.len() == 16 && text.as_utf8().is_err() => {
            cell.id().into_owned().into()
        }
        Cell::Bytes(text) => Bytes::from_owner(text.clone()),
        _ => cell.text().into_owned().into(),
    };
    Some(Node::new(raw))
}
