"""ONNX Runtime as a streaming step: each call starts from the state that the last one left."""

import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from fastnmt.benchmark.rivals import onnx_graph, onnx_runtime


def steps(problem, precision, x, around=None):
    """Every way to run it, by name. `around` is the Linear before the layer, and the one after."""
    int8, shape = precision == "int8", problem.shape
    fused = onnx_graph.serialize(problem, "", shape.time)
    graphs = {"fused": onnx.load_from_string(fused)}
    if int8 and shape.cell == "lstm":
        graphs["fused int8"] = onnx.load_from_string(
            onnx_graph.serialize(problem, "", shape.time, int8=True)
        )
    if shape.cell == "gru" and shape.time == 1:
        graphs["spelt out"] = _spelt_out(problem)  # The only way to an int8 GRU.
    for name, model in graphs.items():
        if around:
            _surround(model.graph, *around)
        data = {name: model.SerializeToString()}
        if int8 and any(node.op_type == "MatMul" for node in model.graph.node):
            data[f"{name}, products in int8"] = _quantized(model)
        for title, graph in data.items():
            session = _session(graph)
            yield title, partial(_fed, session, x)
            yield f"{title}, IO binding", partial(_bound, session, x)


def _session(graph):
    runtime = onnx_runtime.load()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _zeros(values):
    return {value.name: np.zeros(value.shape, np.float32) for value in values}


def _fed(session, x):
    """The step from a zero state, and what gives its latest output."""
    (first, *states), outputs = session.get_inputs(), [y.name for y in session.get_outputs()]
    feeds, latest = {first.name: x, **_zeros(states)}, [None]
    names = [state.name for state in states]

    def step():
        latest[0], *state = session.run(outputs, feeds)
        feeds.update(zip(names, state, strict=True))

    return step, lambda: latest[0]


def _bound(session, x):
    """Likewise. Two bindings take turns, so nothing is copied, not even the new input."""
    (first, *states), (output, *finals) = session.get_inputs(), session.get_outputs()
    y, buffers, bindings = np.zeros(output.shape, np.float32), [_zeros(states), _zeros(states)], []
    for before, after in (buffers, buffers[::-1]):
        bindings.append(binding := session.io_binding())
        for name, array in {first.name: x, **before}.items():
            binding.bind_cpu_input(name, array)
        for value, array in zip([output, *finals], [y, *after.values()], strict=True):
            binding.bind_output(value.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    run, turns = session.run_with_iobinding, cycle(bindings)
    return lambda: run(next(turns)), lambda alive=buffers: y


def _spelt_out(problem):
    rows, inputs, units = problem.shape.batch, problem.shape.input, problem.shape.hidden
    state = f"float[1, {rows}, {units}]"
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 14]>
        step (float[1, {rows}, {inputs}] x, {state} h) => ({state} y, {state} last_h) {{
            xw = MatMul(x, weight_ih_l0)
            xs = Add(xw, bias_ih_l0)
            hw = MatMul(h, weight_hh_l0)
            hs = Add(hw, bias_hh_l0)
            x_r, x_z, x_n = Split<axis = 2>(xs)
            h_r, h_z, h_n = Split<axis = 2>(hs)
            r_sum = Add(x_r, h_r)
            z_sum = Add(x_z, h_z)
            r = Sigmoid(r_sum)
            z = Sigmoid(z_sum)
            reset = Mul(r, h_n)
            n_sum = Add(x_n, reset)
            n = Tanh(n_sum)
            change = Sub(h, n)
            kept = Mul(z, change)
            y = Add(n, kept)
            last_h = Identity(y)
        }}""")
    model.graph.initializer.extend(
        numpy_helper.from_array(weight.T, name) for name, weight in problem.weights.items()
    )
    return model


def _surround(graph, before, after):
    """Linear and ReLU in front, and Linear and sigmoid behind."""

    def dense(linear, x, activation, y):
        for key, value in linear.state_dict().items():
            graph.initializer.append(numpy_helper.from_array(value.numpy().T, f"{x}.{key}"))
        return [
            helper.make_node("MatMul", [x, f"{x}.weight"], [f"{x}.product"]),
            helper.make_node("Add", [f"{x}.product", f"{x}.bias"], [f"{x}.sum"]),
            helper.make_node(activation, [f"{x}.sum"], [y]),
        ]

    nodes = [*dense(before, "in", "Relu", "x"), *graph.node, *dense(after, "y", "Sigmoid", "out")]
    del graph.node[:]
    graph.node.extend(nodes)
    ends = (graph.input[0], "in", before.in_features), (graph.output[0], "out", after.out_features)
    for value, name, width in ends:
        value.name, value.type.tensor_type.shape.dim[-1].dim_value = name, width


def _quantized(model):
    onnx_runtime.load()
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, before)
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(before, after, ["MatMul"], extra_options=extra)
        return after.read_bytes()
