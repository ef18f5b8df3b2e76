"""Everyday NumPy and torch code, one idiom to a line. Statements are parted by semicolons.

`x` and `y` are floats of shape (4, 6, 8), `w` floats of shape (8,), `n` small integers of the shape of `x`,
and `img` uint8 of shape (5, 6, 3). Their values are multiples of a half, so ties and kinks are common.
"""

# ruff: noqa: E501

NUMPY = """
(x - x.mean(axis=(0, 1))) / (x.std(axis=(0, 1)) + 1e-7)
(img - img.min()) / (img.max() - img.min())
e = np.exp(x - np.max(x, axis=-1, keepdims=True)); e / e.sum(-1, keepdims=True)
x / np.linalg.norm(x, axis=-1, keepdims=True)
np.linalg.norm(x), np.linalg.norm(n, 1, 0), np.linalg.norm(w, np.inf), np.linalg.norm(w, ord=3)
img.sum(), img.mean(2), img.prod(-1), img.var(ddof=1), np.ptp(img, axis=0), n.sum(0, dtype="i1")
x.argmax(), np.argmin(x, 1), img.argmax(-1, keepdims=True), np.count_nonzero(n, axis=(0, 2))
(x > 0).any(-1), np.all(n, axis=0), (x > 9).any(), (x > 0).mean(), (x > 0).sum(1)
z = np.where(x > 1, np.nan, x); np.nanmean(z, 1), np.nanstd(z, 2, ddof=1), np.nansum(z), np.nanmax(z, 2)
z = np.where(x > 1, np.nan, x); np.nanargmax(z, 2), np.nanmin(z), np.nanvar(z, axis=2), np.nanprod(z, 0)
np.add.reduce(x), np.maximum.reduce(x, axis=1), np.logical_or.reduce(x > 1, -1), np.maximum.reduce(img, None)
np.sum(x, where=y > 0), x.mean(axis=2, where=w > 0), x.max(1, initial=1), np.average(x, -1, weights=w * w + 1)
x.T, x.mT, img.transpose(2, 0, 1), np.transpose(img, (1, 0, 2)), np.moveaxis(x, 0, -1), x.swapaxes(0, 1)
x.reshape(-1, 8), x.reshape((2, 2, 48)), np.reshape(x, (8, 24), order="F"), x.ravel(), x.T.flatten()
h, v, c = img.shape; img.reshape(h, v // 2, 2, c).mean(axis=2).astype(np.uint8)
np.squeeze(x[:1]), x[:, :1].squeeze(1), np.expand_dims(w, (0, 2)), np.atleast_3d(w), np.atleast_2d(w)
np.flip(x), np.flip(x, 1), np.fliplr(img), np.flipud(img), np.rot90(img), np.rot90(x, 3, (1, 2))
np.roll(x, 1), np.roll(x, -2, axis=1), np.roll(x, (1, 2), (0, 2)), np.tile(w, (2, 2)), img.repeat(2, axis=0)
np.stack([x, y], -1), np.concatenate([x, n], axis=1), np.hstack([w, w]), np.vstack([w, w]), np.append(w, 1)
r, g, b = np.moveaxis(img, -1, 0); np.dstack((b, g, r)), np.column_stack([w, w * 2])
(*np.split(x, 2, axis=-1), *np.split(x, [1, 3], 1), *np.array_split(w, 3), *np.unstack(img, axis=2))
np.pad(img, ((1, 2), (0, 1), (0, 0))), np.pad(x, 1, "edge"), np.pad(w, (2, 3), mode="reflect")
np.pad(x, 2, constant_values=-1), np.pad(x[0], 1, constant_values=((1, 2), (3, 4))), np.pad(w, 11, "wrap")
np.diff(x), np.diff(img, 2, 0), np.diff(x > 0), np.diff(w, prepend=0), *np.gradient(x[0]), np.gradient(w, 0.5)
img[..., [2, 1, 0]], x[[0, 2], :, [1, 3]], x[0, :, [1, 2]], x[:, [0, 1], [2, 3]], w[n], x[[True, False] * 2]
np.take(w, n), x.take([0, -1], axis=1), np.take(w, n * 3 - 4, mode="clip"), np.take_along_axis(x, n[..., :2], 2)
np.take_along_axis(x, x.argmax(1)[:, None], axis=1), x[np.arange(4), n[:, 0, 0]]
z = x.copy(); z[z > 1] = 0; z[..., 0] = 1; z[y < 0] += 1; z[1:, ::2] *= 2; z
z = x * 2; m = z > 0.5; z[m] = np.sqrt(z[m]) + y[m]; z[~m] /= 4; z
z = x + 1; z[z > 1] = z[z > 1] * 2; z
z = img.copy(); z[img.sum(-1) > 300] = (255, 0, 0); z[img[..., 0] > 99, 1] = 7; z
z = np.empty_like(img); z[..., 0] = img[..., 2]; z[..., 1:] = img[..., :2] * 1.0; z[..., [0, 2]] //= 2; z
z = x * 1; v = z.T[1:]; u = z[0]; v += 1; u[...] = -u; z, v, u
z = (x * 2).reshape(24, 8); z[0] = 0; z
x[y > 0].mean(), x[x > 0].sum(), np.std(img[img > 9]), (x[y > 0] ** 2).mean()
np.divide(x, y, out=np.zeros_like(x), where=y != 0)
z = x * 3; np.clip(z, 0, 1, out=z); np.sqrt(z, out=z); np.multiply(z, 2, z); z
np.add(img, img, dtype=np.int16), np.multiply(img, 0.5, dtype="f4"), img.astype("f4"), n.astype(float)
np.nan_to_num(x / y), np.nan_to_num(x / y, nan=-1, posinf=9), np.isposinf(x / y), np.isneginf(x / y)
np.isin(n, [1, 3]), np.isin(img, np.arange(0, 200, 3)), np.isin(x, w, invert=True)
np.select([x < 0, x < 1], [0, x], default=2), np.select([n > 2, n > 1], [1, 2]), np.select([n > 2], [img[0, 0, 0]])
np.digitize(x, [-1, 0, 0.5]), np.digitize(x, [1, 0], right=True), np.digitize(img, np.arange(0, 256, 5))
np.searchsorted(np.linspace(-2, 2, 41), x), np.interp(x, [-1, 0, 1], [0, 10, 30]), np.interp(x, [0, 1], [1, 2], 0, 5)
np.round(x / 3, 2), (x * 77).round(-1), np.around(x), np.round(img, -1), np.fix(x), np.cbrt(x)
np.isclose(x, y), np.isclose(n, 2), np.isclose(x, y, atol=0.6), np.bitwise_count(img), np.bitwise_count(-n * 999)
x.view(np.uint32) >> 23, x.view("i4").view("f4"), img.view(np.int8), x.astype("f2").view("u2")
np.tril(x), np.triu(n, 1), np.outer(w, w), np.subtract.outer(w, w), np.float_power(n, 2), *divmod(n, 3)
np.zeros_like(x, shape=(2, 3)), np.full_like(img, 7), np.ones_like(n, dtype=bool), x / np.size(x) * np.ndim(x)
np.asarray(img, dtype=np.float32) / 255, np.float32(img) * 2, np.uint8(np.clip(x * 99, 0, 255)), np.array([w, w * 2])
z = np.array(x); z[0] = np.float32(1); np.ascontiguousarray(z.T), np.asarray([1, 2]) * n[..., :2], np.float64(x.max())
x[y > 0].max(), img[img > 9].min(), np.average(img, axis=2, weights=[1, 2, 3]), np.sinc(x + 0.25), w * x.nbytes
z = x * 1; np.putmask(z, z > 1, 0); z[np.arange(4), :, np.arange(4)] = 9; z[..., np.arange(8) < 2] += 1; z
*np.meshgrid(w, w[:3]), *np.hsplit(x, 2), *np.vsplit(x, 2), x[w.argmax() % 4], x[..., np.arange(8) % 2 == 0]
s = x.sum(); t = s; s += 1; s, t
sum(row for row in x), x.real, np.copy(x), np.broadcast_to(w, x.shape), *np.broadcast_arrays(w, x[..., :1])
np.polyval([1, -2, 0.5], x), np.polyval(w[:3], n), *np.divmod(n, 3), np.choose(n % 3, [x, w, 2]), np.trapezoid(x, dx=0.5, axis=1)
np.kron(n[0], np.ones((2, 2), "f4")), np.kron(w[:2], img), np.cross(x[..., :3], w[:3]), np.linalg.cross(n[:3], y[:3], axis=0)
np.diagonal(x, 1, 1, 2), x.diagonal(-2), np.trace(n), np.fft.fftshift(img), np.fft.ifftshift(img, axes=0), np.delete(x, [0, -1], axis=1)
r, g, b = np.moveaxis(img, -1, 0); np.max([r, g, b], axis=0), np.minimum.reduce((r, g, b)), np.argmax([r, g, b], 0)
bands = [x, y, n]; np.mean(bands, 0), np.nanstd(bands, axis=0), np.sum([z * z for z in bands]), np.linalg.norm([x, y], axis=0)
np.any([x > 1, y < 0], axis=0), np.logical_and.reduce([x > 0, n > 1]), np.max([x.max(), 0.25]), np.sum([1, 2]) * n
np.interp(x, (x.min(), x.max()), (0, 255)), x[..., :2] / [x.min(), 2], np.isin(n, [n.min(), 2]), np.polyval([w[0], 1], x)
np.array([[w[0], 1], [0, -w[1]]]), np.clip(img, [0, img.min(), 9], 99), w[[w.argmax(), 0]], (w[0], 1, 2) * img
z = img.copy(); z[0] = [img.max(), 0, img.min()]; z[img[..., 0] > 99] = (1, img.min(), 3); z
""".strip().splitlines()

TORCH = """
h = x.to(torch.float32); v = h.pow(2).mean(-1, keepdim=True); w * (h * torch.rsqrt(v + 1e-6)).to(x.dtype)
a, b = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]; x * w.cos() + torch.cat((-b, a), dim=-1) * w.sin()
torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2) * y
a, b = x.chunk(2, dim=-1); F.silu(a) * b
F.relu(x), F.relu6(x * 4), F.leaky_relu(x, 0.2), F.elu(x), F.selu(x), F.celu(x, 2.0), F.hardtanh(x), x.relu()
F.gelu(x), F.gelu(x, approximate="tanh"), F.mish(x), F.softplus(x, 2, 1), F.logsigmoid(x), F.glu(x), F.softsign(x)
F.hardswish(x * 2), F.hardsigmoid(x * 2)
x * 2 if isinstance(x, (list, torch.Tensor)) else x, F.hardshrink(x), F.softshrink(x), F.tanhshrink(x), F.threshold(x, 1, 5)
F.softmax(x, dim=-1) * y, x.softmax(0) * y, F.log_softmax(x, 1), torch.softmax(x.half(), -1, dtype=torch.float32)
F.layer_norm(x, (8,), w, w) * y, F.layer_norm(x, x.shape[1:]) * y, F.rms_norm(x, [8], w), F.rms_norm(x * 1e-4, (8,))
F.group_norm(x, 3, y[0, :, 0], y[1, :, 0]) * y, F.instance_norm(x) * y, F.prelu(x, y[0, :, 0])
F.batch_norm(x, y[0, :, 0].detach(), y[1, :, 0].detach().abs() + 1, y[2, :, 0]), F.dropout(x, 0.5, training=False)
F.normalize(x, dim=-1), F.normalize(x, p=1), F.cosine_similarity(x, y, dim=2), F.mse_loss(x, y), F.l1_loss(x, y)
x.sum(), x.sum((0, 2), keepdim=True), torch.mean(x, dim=1), x.prod(0), img.sum(0), (x > 0).sum(), x.logsumexp(1)
x.var(), x.std(-1, unbiased=False), torch.var(x, 1, correction=0, keepdim=True), *torch.var_mean(x, dim=(1, 2))
x.amax(-1), x.abs().amax(dim=(0, 1), keepdim=True), x.max(), torch.min(x), torch.max(x, y), *torch.aminmax(n, dim=0)
x.max(dim=1).values, x.min(-1, keepdim=True)[0], torch.max(x, 2).indices, x.argmax(-1), img.argmin()
x.norm(), x.norm(dim=-1), torch.norm(x, p=1, dim=1), torch.linalg.vector_norm(x, 3, 0), (x * 0).norm(dim=1)
(x > 0).any(), n.all(dim=1), img.any(0), torch.count_nonzero(x, 1), (x * 0).std(1), torch.linalg.norm(x, dim=-1)
b, t, c = x.size(); x.view(b, t, 2, c // 2).transpose(1, 2).contiguous().view(b, -1, c)
x.permute(2, 0, 1), x.mT, x[0].T, x[0].t(), x.movedim(0, 2), x.flatten(1), x.unflatten(-1, (2, -1)), x.reshape_as(y)
w.unsqueeze(0).expand(3, -1), w.expand_as(x), x[:, :1].squeeze(), x.squeeze(1), w.repeat(2, 3), w.tile(2)
x[:, :, None].expand(4, 6, 2, 8).reshape(4, 12, 8), x.repeat_interleave(2, dim=1), x.flip(-1), torch.flip(x, [0, 1])
torch.roll(x, shifts=(-1, 2), dims=(1, 2)), x.narrow(1, 1, 3), x.select(2, -1), x.diff(dim=0), x.tril(), x.triu(1)
(*x.split(3, dim=2), *torch.split(x, [1, 5], 1), *x.unbind(0), *x.chunk(4, 1), torch.cat([x, n], 0))
F.pad(x, (1, 2)), F.pad(x, (0, 0, 2, -1), value=1.5), F.pad(x, (2, 2), mode="reflect"), F.pad(x, (1, 0), "replicate")
F.interpolate(x, 5, mode="linear"), F.interpolate(x[None], scale_factor=2), F.interpolate(x, 3, mode="area")
F.interpolate(x[None], (3, 5), mode="bilinear", antialias=True), F.interpolate(x, 11, mode="nearest-exact")
x[..., [2, 0]], x[0, :, [1, 2]], x[[0, 1], :, [1, 2]], w[n], x.gather(2, n), x.index_select(1, n[0, 0])
F.embedding(n, x[0]), F.embedding(n, x[0], padding_idx=1), F.one_hot(n, 5), x.take_along_dim(n[:1] % x.shape[2], 2)
x.take(n - 2), x.take_along_dim(n % (2 * x.shape[2]) - x.shape[2], 2)
x.masked_fill(y > 0, float("-inf")).softmax(1).nan_to_num().detach(), torch.where(x > 0, x, 0.1 * y), x.where(y > 0, y)
z = x.clone(); z[z > 1] = 0; z[..., 0] = 1; z[y < 0] += 1; z[:, 1:] *= 2; z
z = x * 2; z.clamp_(min=0).add_(1).masked_fill_(y > 1, 3); z.view(-1)[::2] = 0; z[0].zero_(); z[1].copy_(w); z
z = x + y; F.relu(z, inplace=True); z
z = x * 2; z[y > 0] = torch.exp(x[y > 0]); z, x[y > 0].mean()
x.float(), x.half(), x.bfloat16(), x.long(), img.float().div(255), x.bool(), x.type_as(img[0] * 1.0), x.to(y), x.to("cpu")
x.to(dtype=torch.float64, device=x.device), x.type(torch.int32), x.detach() * y, x.detach().view(torch.int32) & 255
x + (x.round() - x).detach(), x.clamp(-1, 1), x.clamp_min(0), torch.clamp(x, max=0.5), x.sign(), x.frac()
torch.add(x, y, alpha=2), x.sub(1).mul(2), torch.div(n - 2, 2, rounding_mode="trunc"), n.div(2, rounding_mode="floor")
torch.lerp(x, y, 0.25), torch.addcmul(x, y, w, value=0.5), x.addcdiv(y, w.abs() + 1), x.sigmoid().logit(1e-3)
torch.sigmoid(x), x.tanh(), torch.erf(x), x.exp(), torch.pow(2, x), x.square(), x.neg(), x.eq(y), torch.maximum(x, y)
torch.isclose(x, y), torch.isin(n, torch.tensor([1, 2])), torch.bucketize(x.detach(), torch.tensor([-1.0, 0.0, 1.0]))
torch.zeros_like(x), torch.full_like(n, 3), x.new_ones(2, 3), x.new_zeros(x.shape), x.new_full((2,), 1.5)
x / x.size(-1) ** 0.5 + x.dim() + x.numel() + x.is_floating_point(), torch.outer(w, w), (x / 3).detach().round(decimals=2)
F.cross_entropy(x.mT, n[..., 0]), F.cross_entropy(x[0], n[0, :, 0], ignore_index=1), F.binary_cross_entropy_with_logits(x, y)
torch.cat([torch.empty(0), x], 1), F.pixel_shuffle(x, 2), x[n[0, 0, 0] % 2, :, n[0, 0]], x.new_tensor([1, 2]), *torch.meshgrid(w, w[:3], indexing="ij")
x * torch.arange(x.shape[-1], device=x.device), torch.ones(8).add(x), torch.arange(9.0)[n], torch.ones(8) / (x + 0.25)
F.max_pool2d(x, 3, 2, 1), F.max_pool1d(x, 2, dilation=2, ceil_mode=True), F.max_pool3d(x[None], (1, 2, 2)), F.adaptive_max_pool2d(x, 2)
F.avg_pool2d(x, 3, 1, 1) - x, F.avg_pool2d(x, (2, 3), 2, 1, True, False), F.avg_pool1d(x, 3, 2, 1, True), F.adaptive_avg_pool1d(x, 3)
x * F.adaptive_avg_pool2d(x, 1).sigmoid(), F.adaptive_avg_pool2d(x, (None, 3)), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 3)
F.smooth_l1_loss(x, y, beta=0.7), F.huber_loss(x, y, "none", 2.0), F.pairwise_distance(x, y), F.cross_entropy(x.mT, n[..., 0], label_smoothing=0.1)
F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"), F.kl_div(x, y, reduction="none", log_target=True), F.kl_div(x, n / 4, reduction="sum")
x.diagonal(1, 1, 2), torch.diagonal(x, dim1=-1, dim2=0), torch.cross(x[:3], y[:3], dim=0), torch.fft.fftshift(x, dim=(1, 2))
""".strip().splitlines()

ARRAY_API = """
xp.sum(x, axis=1), xp.mean(x, axis=(0, 2), keepdims=True), xp.std(x, correction=1), xp.max(img), xp.sum(img)
xp.argmax(x, axis=-1), xp.any(img, axis=0), xp.count_nonzero(n), xp.linalg.vector_norm(x, axis=1), xp.prod(n, axis=0)
xp.permute_dims(x, (2, 0, 1)), xp.reshape(x, (-1, 8)), xp.squeeze(x[:1, ...], axis=0), xp.flip(x, axis=1), xp.matrix_transpose(x)
xp.concat([x, y], axis=1), xp.stack([w, w]), xp.roll(x, 1, axis=0), xp.tile(w, (2, 1)), xp.repeat(w, 2), xp.diff(x)
d = getattr(w, "device", None); xp.take(x, n[0, 0, :], axis=1), w * xp.astype(xp.arange(8, device=d), w.dtype), xp.zeros(3, device=d), xp.arange(1, 9, 3, device=d), xp.tril(x[0, ...])
""".strip().splitlines()
