//! A wave: pieces that are mixed together, in rounds that draw from each in proportion.

use super::keyed::{Key, Permutation};
use super::tape::Piece;

/// Samples in a round, on average. A round visits every piece, so it grows in very wide waves.
const ROUND: u64 = 4096;
const ROUND_PER_PIECE: u64 = 2;

pub struct Wave<'a> {
    pieces: &'a [Piece],
    key: Key,
    rounds: u64,
}

/// One round of a wave. A piece gives its places in order, so any prefix of a wave has read a
/// prefix of each piece: that is what keeps the unread samples easy to describe.
pub struct Round {
    pub number: u64,
    /// The samples of the wave that come before this round.
    pub start: u64,
    /// How many of those each piece gave.
    pub given: Vec<u64>,
    /// The piece that each sample of the round comes from.
    pub turns: Vec<u32>,
}

impl<'a> Wave<'a> {
    pub fn new(pieces: &'a [Piece], key: Key) -> Self {
        let len: u64 = pieces.iter().map(Piece::len).sum();
        let rounds = len.div_ceil(ROUND.max(ROUND_PER_PIECE * pieces.len() as u64));
        Self { pieces, key, rounds }
    }

    /// Each piece's samples in the rounds before `round`. A phase of its own spreads the pieces
    /// that have fewer samples than there are rounds over the whole wave.
    fn given_before(&self, round: u64) -> impl Iterator<Item = u64> {
        self.pieces.iter().zip(0..).map(move |(piece, number)| {
            let phase = u128::from(self.key.below(number, self.rounds));
            ((u128::from(piece.len()) * u128::from(round) + phase) / u128::from(self.rounds)) as u64
        })
    }

    /// The round that holds the wave's sample number `position`. `guess` saves the search.
    pub fn round_at(&self, position: u64, guess: u64) -> Round {
        let start = |round| self.given_before(round).sum::<u64>();
        let (mut low, mut high) = (0, self.rounds);
        if guess < high && start(guess) <= position {
            low = guess;
            if position < start(guess + 1) {
                high = guess + 1;
            }
        }
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if start(middle) <= position { low = middle } else { high = middle }
        }
        let given: Vec<u64> = self.given_before(low).collect();
        let mut turns = Vec::with_capacity(ROUND as usize + self.pieces.len());
        for ((after, before), number) in self.given_before(low + 1).zip(&given).zip(0..) {
            turns.resize(turns.len() + (after - before) as usize, number);
        }
        if self.pieces.len() > 1 {
            self.key.with(low).shuffle(&mut turns);
        }
        Round { number: low, start: given.iter().sum(), given, turns }
    }

    /// The indices of a round. `shuffle` keys the pieces' permutations, for the whole epoch.
    pub fn indices(&self, round: Round, shuffle: Option<Key>) -> Vec<i64> {
        let mut given = round.given;
        let permutation = |piece: &Piece| {
            shuffle.map(|key| Permutation::new(key.with(piece.start).with(piece.span), piece.span))
        };
        let permutations: Vec<_> = self.pieces.iter().map(permutation).collect();
        let index = |number: u32| {
            let number = number as usize;
            let piece = &self.pieces[number];
            let place = piece.from + given[number];
            given[number] += 1;
            let offset = permutations[number].as_ref().map_or(place, |order| order.at(place));
            (piece.start + offset) as i64
        };
        round.turns.into_iter().map(index).collect()
    }

    /// What is left of the pieces after the wave's first `position` samples.
    pub fn unread(&self, position: u64) -> impl Iterator<Item = Piece> {
        let Round { start, mut given, turns, .. } = self.round_at(position, 0);
        for &number in &turns[..(position - start) as usize] {
            given[number as usize] += 1;
        }
        let rest = |(piece, given): (&Piece, u64)| Piece { from: piece.from + given, ..*piece };
        self.pieces.iter().zip(given).map(rest).filter(|piece| piece.len() > 0)
    }
}
