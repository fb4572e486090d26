//! A prefix cache: a tree of the blocks seen so far, in which each node stands for the prefix that ends there.

use std::time::Duration;

use super::blocks::{Block, Breakpoint};
use super::tariff::{Tokens, tokens_in};

/// A shorter prefix is not cached.
const ENTRY_TOKENS_MIN: u64 = 1024;
/// How many blocks are tried for a hit, going back from a breakpoint and counting it.
const LOOKBACK_BLOCKS: usize = 20;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Cache {
    nodes: Vec<Node>,
    roots: Vec<usize>,
}

struct Node {
    block: Block,
    prefix_bytes: usize,
    children: Vec<usize>,
    last_used: Duration,
    /// Zero unless the prefix was written.
    lifetime: Duration,
}

impl Cache {
    /// Reads the longest prefix that is still cached, and writes the rest up to the last breakpoint.
    pub fn serve(&mut self, blocks: Vec<Block>, now: Duration, usual_lifetime: Duration) -> Tokens {
        let mut path: Vec<usize> = Vec::new();
        let mut breakpoints = Vec::new();
        for block in blocks {
            let breakpoint = block.breakpoint;
            let node = self.find_or_add(path.last().copied(), block);
            if let Some(kind) = breakpoint.filter(|_| self.tokens(Some(node)) >= ENTRY_TOKENS_MIN) {
                breakpoints.push((path.len(), kind));
            }
            path.push(node);
        }
        let mut tried = breakpoints.iter().rev().flat_map(|(at, _)| path[..=*at].iter().rev().take(LOOKBACK_BLOCKS));
        let hit = tried.find(|node| self.nodes[**node].is_cached(now)).copied();
        if let Some(hit) = hit {
            self.nodes[hit].last_used = now;
        }
        for (at, kind) in &breakpoints {
            let node = &mut self.nodes[path[*at]];
            if !node.is_cached(now) {
                node.lifetime = if *kind == Breakpoint::Hour { HOUR } else { usual_lifetime };
            }
            node.last_used = now;
        }

        let last_of_an_hour = breakpoints.iter().rfind(|(_, kind)| *kind == Breakpoint::Hour);
        let read = self.tokens(hit);
        let kept_an_hour = self.tokens(last_of_an_hour.map(|(at, _)| path[*at])).max(read);
        let cached = self.tokens(breakpoints.last().map(|(at, _)| path[*at]));
        Tokens {
            uncached: self.tokens(path.last().copied()) - cached,
            read,
            written: cached - kept_an_hour,
            written_for_an_hour: kept_an_hour - read,
            output: 0,
        }
    }

    fn tokens(&self, node: Option<usize>) -> u64 {
        node.map_or(0, |node| tokens_in(self.nodes[node].prefix_bytes))
    }

    fn find_or_add(&mut self, parent: Option<usize>, block: Block) -> usize {
        let siblings = parent.map_or(&self.roots, |parent| &self.nodes[parent].children);
        let is_same = |known: &Block| known.content == block.content && known.settings == block.settings;
        if let Some(node) = siblings.iter().find(|node| is_same(&self.nodes[**node].block)) {
            return *node;
        }
        let node = self.nodes.len();
        let before = parent.map_or(0, |parent| self.nodes[parent].prefix_bytes);
        self.nodes.push(Node {
            prefix_bytes: before + block.content.to_string().len(),
            block,
            children: Vec::new(),
            last_used: Duration::ZERO,
            lifetime: Duration::ZERO,
        });
        match parent {
            Some(parent) => self.nodes[parent].children.push(node),
            None => self.roots.push(node),
        }
        node
    }
}

impl Node {
    fn is_cached(&self, now: Duration) -> bool {
        now < self.last_used + self.lifetime
    }
}
