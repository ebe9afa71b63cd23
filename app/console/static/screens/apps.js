// What runs for a tenant, at what size, with which incidents?

import { Failure, get, getAll, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, cores, number, some } from "../format.js";
import {
  badge,
  below,
  card,
  empty,
  facts,
  figures,
  link,
  notice,
  pager,
  selectField,
  table,
  toneOf,
  warnings,
  when,
} from "../parts.js";
import { may, param, segment } from "../state.js";

const STATUSES = [
  "running",
  "degraded",
  "abnormal",
  "starting",
  "upgrading",
  "stopping",
  "closed",
  "undeployed",
  "unknown",
];

/** As opposed to what controllers make. @param {Api["AppObject"]} object */
const isWritten = ({ kind }) => kind !== "Pod" && kind !== "ReplicaSet";

/** For an app, running is the good state. @param {string} status */
const statusBadge = (status) => badge(status, status === "running" ? "good" : toneOf(status));

/** @param {Api["Replicas"]} replicas */
const ready = (replicas) => `${number(replicas.ready)} of ${number(replicas.desired)} ready`;

/** @param {Api["TenantResources"]} resources */
function size({ schedulable, cordoned }) {
  const total = (/** @type {keyof Api["ResourceAmounts"]} */ name) => schedulable[name] + cordoned[name];
  return figures([
    ["CPU requested", cores(total("cpuRequestMillis") / 1000)],
    ["CPU limit", cores(total("cpuLimitMillis") / 1000)],
    ["Memory requested", bytes(total("memoryRequestBytes"))],
    ["Memory limit", bytes(total("memoryLimitBytes"))],
  ]);
}

/** @type {import("../state.js").Screen<{page: Api["AppSummaryPage"], resources?: Api["TenantResources"]}>} */
export const apps = {
  title: () => (param("ns") ? `Apps of ${param("ns")}` : "Apps"),
  async load() {
    const [page, resources] = await Promise.all([
      get("/v1/apps", { tenant: param("ns"), status: param("status"), limit: 100, cursor: param("cursor") }),
      param("ns") && may("get", "apps") ? get(path`/v1/tenants/${param("ns")}/resources`) : undefined,
    ]);
    return { page, resources };
  },
  controls: () =>
    h(
      "div.filters",
      {},
      selectField("Status", "status", [
        ["", "Any"],
        ...STATUSES.map((each) => /** @type {[string, string]} */ ([each, each])),
      ]),
    ),
  body: ({ page, resources }) => [
    resources && size(resources),
    h(
      "div.card",
      {},
      page.items.length
        ? table(page.items, {
            App: (each) => [
              may("get", "apps") ? link(each.id, ["apps", each.tenant, each.id]) : each.id,
              below(each.alias),
            ],
            Tenant: (each) => link(each.tenant, ["apps"], { ns: each.tenant }),
            Status: (each) => statusBadge(each.status),
            Replicas: (each) => ready(each.replicas),
          })
        : empty("No apps", "An app is a set of workloads that share the app label. None matches here."),
      pager(page.next),
    ),
  ],
};

/** @type {import("../state.js").Screen<{detail: Api["AppDetail"], pods: Api["Pod"][], claims: Api["Claim"][], incidents: Api["Incident"][] | string}>} */
export const app = {
  title: () => "App",
  async load() {
    const target = path`/v1/tenants/${segment(1)}/apps/${segment(2)}`;
    const [detail, pods, claims, incidents] = await Promise.all([
      get(target),
      getAll(`${target}/pods`),
      getAll(`${target}/claims`),
      getAll(`${target}/incidents`).catch((error) => {
        if (error instanceof Failure && error.status === 409) return error.message;
        throw error;
      }),
    ]);
    return { detail, pods, claims, incidents };
  },
  body: ({ detail, pods, claims, incidents }) => [
    h(
      "section.card.summary",
      {},
      h("div.row", {}, h("h2", {}, detail.alias ?? detail.id), statusBadge(detail.status)),
      facts([
        ["Tenant", link(detail.tenant, ["apps"], { ns: detail.tenant })],
        ["Replicas", ready(detail.replicas)],
        [
          "Made of",
          some(
            detail.objects.filter(isWritten).map((each) => `${each.kind} ${each.name}`),
            12,
          ),
        ],
      ]),
    ),
    detail.message && notice(detail.status === "running" ? "good" : toneOf(detail.status), detail.message),
    warnings(detail.warnings),
    card(
      "Incidents",
      typeof incidents === "string" || !incidents.length
        ? empty(
            typeof incidents === "string" ? "Incidents are not recorded" : "No incidents",
            typeof incidents === "string" ? incidents : "No container of this app is known to have failed.",
          )
        : table(incidents, {
            Container: (each) => [h("strong", {}, each.container), below(each.pod)],
            Reason: (each) => [each.reason, below(each.message || `Exit status ${each.exitCode}`)],
            Times: (each) => each.count,
            Last: (each) => when(each.lastAt),
          }),
    ),
    pods.length > 0 &&
      card(
        "Pods",
        table(pods, {
          Pod: (each) => each.name,
          State: (each) =>
            each.terminating ? badge("stopping") : each.ready ? badge("ready") : badge(each.phase, "warn"),
          Node: (each) => each.node,
          Restarts: (each) => each.containers.reduce((all, container) => all + container.restarts, 0),
          Created: (each) => when(each.createdAt),
        }),
      ),
    claims.length > 0 &&
      card(
        "Volumes",
        table(claims, {
          Claim: (each) => each.name,
          Phase: (each) => each.phase,
          Size: (each) => bytes(each.capacityBytes ?? each.requestedBytes),
        }),
      ),
  ],
};
