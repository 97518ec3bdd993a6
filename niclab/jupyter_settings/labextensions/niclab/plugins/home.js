import { use } from "./jupyter.js";

const { INotebookTracker } = await use("@jupyterlab/notebook");

export default {
  id: "niclab:home",
  autoStart: true,
  requires: [INotebookTracker],
  activate() {},
};
