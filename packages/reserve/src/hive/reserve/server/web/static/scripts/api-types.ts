// The types of the HTTP API, by method and path. Only the type checker reads this file.
//
// "@hive/openapi" is generated from the server's OpenAPI document by `hive_testing.api_types`.
// Resources are looked up through their routes, so renaming a Python class changes nothing here.
import type { paths } from "@hive/openapi";

export type Method = "GET" | "POST" | "PUT" | "PATCH" | "DELETE";

/** The operations of one method, by their path without its leading slash. */
type Operations<M extends Method> = {
  [
    P in keyof paths as paths[P][Lowercase<M>] extends undefined ? never
      : P extends `/${infer Relative}` ? Relative
      : never
  ]: paths[P][Lowercase<M>];
};

type Operation<M extends Method, P> = P extends keyof Operations<M> ? Operations<M>[P] : never;
type JsonOf<T> = T extends { content: { "application/json": infer Json } } ? Json : null;
type OrEmpty<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;

/** A path that accepts this method, such as "jobs/{job_id}". */
export type Path<M extends Method> = keyof Operations<M> & string;

/** The values of a path's placeholders, together with its query parameters. */
export type Params<M extends Method, P extends Path<M>> = Operation<M, P> extends
  { parameters: { path?: infer Placeholders; query?: infer Query } }
  ? OrEmpty<Placeholders> & OrEmpty<Query>
  : never;

/** The JSON body of a request, or undefined if the operation takes none. */
export type RequestBody<M extends Method, P extends Path<M>> = Operation<M, P> extends
  { requestBody?: infer Body }
  ? [NonNullable<Body>] extends [never] ? undefined : JsonOf<NonNullable<Body>>
  : never;

/** The JSON body of a successful response, or null if it has none. */
export type ResponseBody<M extends Method, P extends Path<M>> = Operation<M, P> extends
  { responses: infer Responses } ? JsonOf<Responses[keyof Responses & (200 | 201 | 204)]>
  : never;

/** One item of a paged list. */
export type Item<P extends Path<"GET">> = ResponseBody<"GET", P> extends { items: (infer T)[] } ? T
  : never;

/** What the server says about a request that failed. */
export type Problem = Extract<
  JsonOf<Operation<"GET", "me">["responses"][keyof Operation<"GET", "me">["responses"]]>,
  { error: unknown }
>["error"];

export type ServerInfo = ResponseBody<"GET", "server">;
export type Me = ResponseBody<"GET", "me">;
export type NewSession = ResponseBody<"POST", "session">;
export type Token = Item<"tokens">;
export type Invitation = Item<"invitations">;

export type Booking = Item<"bookings">;
export type BookingRequest = RequestBody<"POST", "bookings">;
export type Hold = Booking["holds"][number];

export type Job = Item<"jobs">;
export type JobRequest = RequestBody<"POST", "jobs">;
export type Attempt = Job["history"][number];

export type Gpu = Item<"gpus">;
export type FleetNode = Item<"nodes"> & { gpus: Gpu[] };
export type NodeState = Item<"readings">;
export type NodeReading = NonNullable<NodeState["reading"]>;
export type Device = NodeReading["devices"][number];
export type GpuProcess = NonNullable<Device["processes"]>[number];
export type Availability = ResponseBody<"GET", "availability">["devices"][number];
export type Sample = Item<"nodes/{node}/history">;
export type GpuSample = Sample["gpus"][number];
export type ProcessSample = NonNullable<GpuSample["processes"]>[number];

export type Rules = ResponseBody<"GET", "rules">;
export type User = Item<"users">;
export type Group = Item<"groups">;
export type Grant = Item<"grants">;
export type Quota = Item<"quotas">;
export type Limit = Item<"limits">;
export type Audience = Grant["audience"];
export type Hardware = Grant["hardware"];
export type WeeklyHours = Grant["hours"][number];
export type MaintenanceImpact = Item<"maintenance">;
export type Cut = MaintenanceImpact["cuts"][number];

export type UsageReport = ResponseBody<"GET", "reports/usage">;
export type UsageRow = UsageReport["rows"][number];

/** The resources that admins list and edit by name. */
export type Resources = { user: User; group: Group; grant: Grant; quota: Quota; limit: Limit };

/** What the form of such a resource holds, which is all of its request body but the name. */
export type ResourceFields = {
  [Noun in keyof Resources]: Omit<RequestBody<"PUT", `${Noun}s/{name}`>, "name">;
};
