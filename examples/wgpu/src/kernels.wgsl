// Every matrix has WIDTH columns, and its rows lie one after another. The program defines WIDTH.

@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> weight: array<f32>;

@compute @workgroup_size(64)
fn matmul(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / WIDTH;
    let column = id.x % WIDTH;
    var sum = 0.0;
    for (var k = 0u; k < WIDTH; k++) {
        sum += x[row * WIDTH + k] * weight[k * WIDTH + column];
    }
    y[id.x] = sum;
}

@compute @workgroup_size(64)
fn relu(@builtin(global_invocation_id) id: vec3u) {
    y[id.x] = max(y[id.x], 0.0);
}

// These two take one row each.
@compute @workgroup_size(64)
fn shifted_exp(@builtin(global_invocation_id) id: vec3u) {
    let first = id.x * WIDTH;
    var greatest = y[first];
    for (var i = first; i < first + WIDTH; i++) {
        greatest = max(greatest, y[i]);
    }
    for (var i = first; i < first + WIDTH; i++) {
        y[i] = exp(y[i] - greatest);
    }
}

@compute @workgroup_size(64)
fn divide_by_sum(@builtin(global_invocation_id) id: vec3u) {
    let first = id.x * WIDTH;
    var sum = 0.0;
    for (var i = first; i < first + WIDTH; i++) {
        sum += y[i];
    }
    for (var i = first; i < first + WIDTH; i++) {
        y[i] /= sum;
    }
}
