export { MycacheError } from "./errors";
export { Mycache } from "./mycache";
export type * from "./types";
