//! A fleet of separate processes. Each has its own folder and home, so none shares a disk with another.

use serde_json::Value;

use crate::{Model, Process, RUNTIME, Sandbox, nats_server, wait_until};

const TOKEN: &str = "fleet-token";

pub struct Fleet {
    pub nats: Option<Process>,
    pub nats_url: String,
    /// The first coordinator's API.
    pub url: String,
    pub coordinators: Vec<Process>,
    pub workers: Vec<Process>,
    places: Vec<Sandbox>,
}

impl Default for Fleet {
    /// A default nats-server and one coordinator, with no workers.
    fn default() -> Self {
        let places = vec![Sandbox::default()];
        let mut fleet = Self {
            nats: None,
            nats_url: String::new(),
            url: String::new(),
            coordinators: vec![],
            workers: vec![],
            places,
        };
        fleet.start_nats();
        fleet.url = fleet.add_coordinator();
        fleet.coordinators[0].said("leading");
        fleet
    }
}

impl Fleet {
    /// Starts nats-server, on the same port and store if it has run before.
    pub fn start_nats(&mut self) {
        let port = self.nats_url.rsplit_once(':').map_or("-1", |(_, port)| port);
        let mut nats = Process::start(self.places[0].command(nats_server()).args([
            "-js",
            "-sd",
            ".",
            "-a",
            "127.0.0.1",
            "-p",
            port,
        ]));
        self.nats_url = format!("nats://{}", nats.said("Listening for client connections on "));
        nats.said("Server is ready");
        self.nats = Some(nats);
    }

    /// Returns its API's address.
    pub fn add_coordinator(&mut self) -> String {
        let place = Sandbox::default().set("MUSTER_TOKEN", TOKEN);
        let mut coordinator = place.start("muster-coordinator", &["--nats", &self.nats_url, "--listen", "127.0.0.1:0"]);
        let url = coordinator.said("listening on ");
        self.coordinators.push(coordinator);
        self.places.push(place);
        url
    }

    /// Returns the address of its metrics, once the coordinator has heard from it.
    pub fn add_worker(&mut self, model: &Model, args: &[&str]) -> String {
        let place = Sandbox::with(model);
        let mut worker = place.start("muster-worker", &[&["--nats", &self.nats_url], args].concat());
        let (url, announced) = (worker.said("listening on "), worker.said("name=\""));
        let name = announced.split('"').next().unwrap();
        wait_until("the worker to join", || self.get(&format!("{}/v1/workers", self.url)).1.contains(name));
        self.workers.push(worker);
        self.places.push(place);
        url
    }

    /// A user with the fleet's token and no model key.
    pub fn user(&self) -> Sandbox {
        Sandbox::default().set("MUSTER_SERVER", &self.url).set("MUSTER_TOKEN", TOKEN)
    }

    pub fn get(&self, url: &str) -> (u16, String) {
        Self::request(url, Some(TOKEN), None)
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, String) {
        Self::request(&format!("{}{path}", self.url), Some(TOKEN), Some(body))
    }

    pub fn request(url: &str, token: Option<&str>, body: Option<&Value>) -> (u16, String) {
        RUNTIME.block_on(async {
            let http = muster_shared::service::http_client(url).build().unwrap();
            let request = body.map_or_else(|| http.get(url), |body| http.post(url).json(body));
            let response = token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }
}
