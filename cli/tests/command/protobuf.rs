//! Reads Perfetto's protobuf as its importer does, with none of the command's own code.

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::{Value, json};

/// A message's fields: each number, with its integer or its bytes.
struct Message<'a>(Vec<(u64, u64, &'a [u8])>);

fn varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|&byte| byte < 0x80).unwrap() + 1;
    let groups = bytes.split_off(..length).unwrap();
    groups.iter().rev().fold(0, |number, &group| number << 7 | u64::from(group & 0x7f))
}

impl<'a> Message<'a> {
    fn parse(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let tag = varint(&mut bytes);
            let (integer, content) = match tag & 7 {
                0 => (varint(&mut bytes), &[][..]),
                1 => {
                    (u64::from_le_bytes(bytes.split_off(..8).unwrap().try_into().unwrap()), &[][..])
                }
                2 => {
                    let length = varint(&mut bytes);
                    (0, bytes.split_off(..length as usize).unwrap())
                }
                other => panic!("wire type {other}"),
            };
            fields.push((tag >> 3, integer, content));
        }
        Self(fields)
    }

    fn all(&self, number: u64) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| (field.1, field.2))
    }

    fn integer(&self, number: u64) -> Option<u64> {
        self.all(number).next().map(|field| field.0)
    }

    fn text(&self, number: u64) -> Option<String> {
        self.all(number).next().map(|field| String::from_utf8(field.1.to_vec()).unwrap())
    }

    fn messages(&self, number: u64) -> impl Iterator<Item = Message<'a>> {
        self.all(number).map(|field| Message::parse(field.1))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub name: String,
    /// Its track's name, after those of the tracks above it.
    pub track: String,
    pub start: u64,
    pub end: Option<u64>,
    pub depth: usize,
    /// The slice that it is drawn under, as an index.
    pub outer: Option<usize>,
    pub args: Value,
}

#[derive(Default)]
pub struct Protobuf {
    /// In the order of their first packets.
    pub slices: Vec<Slice>,
    /// Indices into `slices`.
    pub arrows: Vec<(usize, usize)>,
    /// A track, a time and a value.
    pub counters: Vec<(String, u64, Value)>,
    pub tracks: BTreeMap<u64, String>,
    /// By the field of `InternedData`, and the id.
    interned: BTreeMap<(u64, u64), String>,
    stacks: BTreeMap<u64, Vec<usize>>,
    arrow_tails: BTreeMap<u64, usize>,
    time: u64,
}

impl Protobuf {
    pub fn parse(bytes: &[u8]) -> Self {
        let mut trace = Self::default();
        trace.packets(bytes);
        assert!(trace.arrow_tails.is_empty(), "an arrow dangles");
        trace
    }

    #[track_caller]
    pub fn named(&self, name: &str) -> &Slice {
        self.slices.iter().find(|slice| slice.name == name).unwrap()
    }

    pub fn arrow_names(&self) -> Vec<(&str, &str)> {
        let name = |index: usize| &*self.slices[index].name;
        let mut names = Vec::from_iter(self.arrows.iter().map(|&(a, b)| (name(a), name(b))));
        names.sort_unstable();
        names
    }

    fn packets(&mut self, bytes: &[u8]) {
        for packet in Message::parse(bytes).messages(1) {
            for (_, compressed) in packet.all(50) {
                assert!(compressed.len() < 500_000);
                let mut batch = Vec::new();
                flate2::read::ZlibDecoder::new(compressed).read_to_end(&mut batch).unwrap();
                self.packets(&batch);
            }
            for snapshot in packet.messages(6) {
                self.time = snapshot.messages(1).last().unwrap().integer(2).unwrap();
            }
            for data in packet.messages(12) {
                for &(field, _, entry) in &data.0 {
                    let entry = Message::parse(entry);
                    self.interned
                        .insert((field, entry.integer(1).unwrap()), entry.text(2).unwrap());
                }
            }
            packet.messages(60).for_each(|track| self.track(&track));
            self.time += packet.integer(8).unwrap_or(0);
            packet.messages(11).for_each(|event| self.event(&event));
        }
    }

    fn track(&mut self, track: &Message<'_>) {
        let title = |owner: Message<'_>, id, name| {
            owner.text(name).unwrap_or_else(|| owner.integer(id).unwrap().to_string())
        };
        let process = track.messages(3).next().map(|process| title(process, 1, 6));
        let thread = track.messages(4).next().map(|thread| title(thread, 2, 5));
        let mut name = process.or(thread).or(track.text(2)).unwrap();
        if let Some(parent) = track.integer(5) {
            name = format!("{}/{name}", self.tracks[&parent]);
        }
        assert!(self.tracks.insert(track.integer(1).unwrap(), name).is_none());
    }

    fn event(&mut self, event: &Message<'_>) {
        let (kind, uuid) = (event.integer(9).unwrap(), event.integer(11).unwrap());
        let (track, args) = (self.tracks[&uuid].clone(), self.object(event, 4));
        let stack = self.stacks.entry(uuid).or_default();
        let index = match kind {
            1 | 3 => {
                let name = self.interned[&(2, event.integer(10).unwrap())].clone();
                let (start, end, depth) =
                    (self.time, (kind == 3).then_some(self.time), stack.len());
                let outer = stack.last().copied();
                stack.extend((kind == 1).then_some(self.slices.len()));
                self.slices.push(Slice { name, track, start, end, depth, outer, args });
                self.slices.len() - 1
            }
            2 => stack.pop().inspect(|&index| self.slices[index].end = Some(self.time)).unwrap(),
            _ => return self.counters.push((track, self.time, number(event, 30, 44).unwrap())),
        };
        for (id, _) in event.all(47) {
            assert!(self.arrow_tails.insert(id, index).is_none());
        }
        for (id, _) in event.all(48) {
            self.arrows.push((self.arrow_tails.remove(&id).expect("a tail comes first"), index));
        }
    }

    fn object(&self, message: &Message<'_>, field: u64) -> Value {
        let key = |entry: &Message<'_>| self.interned[&(3, entry.integer(1).unwrap())].clone();
        Value::Object(message.messages(field).map(|it| (key(&it), self.value(&it))).collect())
    }

    fn value(&self, annotation: &Message<'_>) -> Value {
        let elements = Vec::from_iter(annotation.messages(12).map(|it| self.value(&it)));
        number(annotation, 4, 5)
            .or(annotation.integer(2).map(|flag| json!(flag == 1)))
            .or(annotation.integer(3).map(Value::from))
            .or(annotation.text(6).map(Value::from))
            .or((!elements.is_empty()).then_some(elements.into()))
            .unwrap_or_else(|| self.object(annotation, 11))
    }
}

fn number(message: &Message<'_>, signed_field: u64, float_field: u64) -> Option<Value> {
    let signed = message.integer(signed_field).map(|bits| json!(bits as i64));
    signed.or(message.integer(float_field).map(|bits| json!(f64::from_bits(bits))))
}
