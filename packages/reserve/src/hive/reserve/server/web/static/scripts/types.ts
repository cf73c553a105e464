// The types that all pages share. Only the type checker reads this file.

export type Maybe<T> = T | null | undefined;

/** The content of an element. Null, undefined and false are skipped, and lists are flattened. */
export type Child = Node | string | number | false | null | undefined | Child[];

export type Style = Record<string, string | number>;

/** The attributes of an element. A name that starts with "on" adds an event listener. */
export type Attributes = Record<
  string,
  Maybe<string | number | boolean | URL | Style | ((event: never) => unknown)>
>;

/** The element that a selector such as "a.button" creates. */
export type ElementOf<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Selector extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Selector]
  : never;

/** The colour of a badge, a dot or a notice. */
export type Tone = "good" | "busy" | "warn" | "bad";

/** A callback whose result, if it has one, is at most awaited. */
export type Action = () => unknown;

/** A point in time, as milliseconds since 1970 or as ISO 8601 text. */
export type Moment = number | string;

/** The time from `start` up to `end`, both in milliseconds since 1970. */
export type Interval = { start: number; end: number };
