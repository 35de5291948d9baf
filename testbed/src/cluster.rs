//! A Redis Cluster of three shards.

use crate::{Client, Redis, text, wait_until};

pub struct Cluster {
    /// The primaries, then any replicas in the same order.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// The first `replicas` shards have a replica.
    pub fn start(config: &str, replicas: usize) -> Self {
        let config =
            format!("cluster-enabled yes\ncluster-node-timeout 15000\ncluster-allow-replica-migration no\n{config}");
        let cluster = Self { nodes: (0..3 + replicas).map(|_| Redis::start(&config)).collect() };
        for (index, node) in cluster.nodes.iter().enumerate() {
            let mut client = node.connect();
            client.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if let Some(range) = ["0 5460", "5461 10922", "10923 16383"].get(index) {
                client.run(&format!("CLUSTER ADDSLOTSRANGE {range}"));
            }
            for earlier in &cluster.nodes[..index] {
                client.run(&format!("CLUSTER MEET 127.0.0.1 {} {}", earlier.port, earlier.cluster_port));
            }
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            let mut client = node.connect();
            wait_until("the cluster is up", || {
                let nodes = client.text("CLUSTER NODES");
                client.text("CLUSTER INFO").contains("cluster_state:ok")
                    && (0..cluster.nodes.len()).all(|other| nodes.contains(&cluster.id(other)))
            });
            if index >= 3 {
                client.run(&format!("CLUSTER REPLICATE {}", cluster.id(index - 3)));
                wait_until("the replica is linked", || client.info("replication", "master_link_status") == "up");
            }
        }
        wait_until("every node knows the replicas", || {
            (0..3 + replicas)
                .all(|node| cluster.connect(node).text("CLUSTER NODES").matches("slave").count() == replicas)
        });
        cluster
    }

    pub fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(|node| node.port).collect()
    }

    pub fn connect(&self, node: usize) -> Client {
        self.nodes[node].connect()
    }

    pub fn id(&self, node: usize) -> String {
        self.connect(node).text("CLUSTER MYID")
    }

    pub fn slot(&self, key: &str) -> u16 {
        self.connect(1).number(&format!("CLUSTER KEYSLOT {key}")) as u16
    }

    /// The node that has the slot, according to `asked`.
    pub fn owner(&self, asked: usize, slot: u16) -> usize {
        let ranges = self.connect(asked).run("CLUSTER SLOTS").into_sequence().unwrap();
        let port = ranges.iter().find_map(|range| {
            let range = text(range);
            let words: Vec<&str> = range.split(' ').collect();
            (words[0].parse::<u16>().unwrap()..=words[1].parse().unwrap())
                .contains(&slot)
                .then(|| words[3].parse::<u16>().unwrap())
        });
        self.nodes.iter().position(|node| Some(node.port) == port).unwrap()
    }

    /// Moves a slot key by key, as `redis-cli --cluster reshard` does. `midway` runs while it is under way.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, midway: impl FnOnce()) {
        self.hand_over_slot(slot, from, to, midway);
        self.await_owner(slot, to);
    }

    /// Like `move_slot`, but returns as soon as the two nodes have been told.
    pub fn hand_over_slot(&self, slot: u16, from: usize, to: usize, midway: impl FnOnce()) {
        let (mut source, mut target) = (self.connect(from), self.connect(to));
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        midway();
        while let Some(key) =
            Some(source.text(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))).filter(|key| !key.is_empty())
        {
            source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", self.nodes[to].port));
        }
        for client in [&mut target, &mut source] {
            client.run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }

    /// Moves a slot in one step. Returns whether the server can.
    pub fn move_slot_atomically(&self, slot: u16, from: usize, to: usize) -> bool {
        let is_started = [
            (from, format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}", self.id(to))),
            (to, format!("CLUSTER MIGRATION IMPORT {slot} {slot}")),
        ]
        .iter()
        .any(|(node, line)| match self.connect(*node).try_run(line) {
            Err(error) if error.to_lowercase().contains("unknown subcommand") => false,
            outcome => outcome.map(|_| true).unwrap(),
        });
        if is_started {
            self.await_owner(slot, to);
        }
        is_started
    }

    pub fn await_owner(&self, slot: u16, owner: usize) {
        wait_until("the primaries agree on the slot", || (0..3).all(|node| self.owner(node, slot) == owner));
    }
}
