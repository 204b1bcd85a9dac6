//! A segment tree of sums and maxima, which makes a pick and an update O(log n).

#[derive(Debug, Clone, Copy, Default)]
struct Node {
    sum: f64,
    max: f64,
}

/// A binary tree whose leaves are non-negative weights. Node 1 is the root, and the second half of `nodes`
/// holds the leaves.
#[derive(Debug, Clone, Default)]
pub(super) struct WeightTree {
    nodes: Vec<Node>,
}

impl WeightTree {
    pub(super) fn new(weights: impl ExactSizeIterator<Item = f64>) -> Self {
        let leaves = weights.len().next_power_of_two();
        let mut tree = Self { nodes: vec![Node::default(); 2 * leaves] };
        for (node, weight) in tree.nodes[leaves..].iter_mut().zip(weights) {
            *node = Node { sum: weight, max: weight };
        }
        (1..leaves).rev().for_each(|node| tree.update_from_children(node));
        tree
    }

    pub(super) fn capacity(&self) -> usize {
        self.nodes.len() / 2
    }

    pub(super) fn total(&self) -> f64 {
        self.nodes.get(1).map_or(0.0, |root| root.sum)
    }

    pub(super) fn set(&mut self, index: usize, weight: f64) {
        let mut node = self.capacity() + index;
        self.nodes[node] = Node { sum: weight, max: weight };
        while node > 1 {
            node /= 2;
            self.update_from_children(node);
        }
    }

    /// Eq. 12: the index of the greatest weight. Among equal weights, the last one wins.
    pub(super) fn heaviest(&self) -> usize {
        self.descend(|left, right| right.max >= left.max)
    }

    /// Eq. 13: the leaf at `fraction` of the total weight. Rounding never selects an empty leaf.
    pub(super) fn proportional(&self, fraction: f64) -> usize {
        let mut rest = fraction * self.total();
        self.descend(|left, right| {
            let go_right = rest >= left.sum && right.sum > 0.0;
            if go_right {
                rest -= left.sum;
            }
            go_right
        })
    }

    fn descend(&self, mut go_right: impl FnMut(Node, Node) -> bool) -> usize {
        let mut node = 1;
        while node < self.capacity() {
            node = 2 * node + usize::from(go_right(self.nodes[2 * node], self.nodes[2 * node + 1]));
        }
        node - self.capacity()
    }

    fn update_from_children(&mut self, node: usize) {
        let left = self.nodes[2 * node];
        let right = self.nodes[2 * node + 1];
        self.nodes[node] = Node { sum: left.sum + right.sum, max: left.max.max(right.max) };
    }
}
