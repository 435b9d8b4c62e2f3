"""Two baseline trainers for step.py. Both run in eager mode, with autocast."""

import timm
import torch
from torch import nn
from torch.nn import functional

from tepal.methods.fgdcc.reduction import Autoencoder, compute_layer_widths

CLUSTER_COUNTS = 2, 3, 4, 5


class TimmTrainer:
    """Fine-tunes timm's network with a species classifier only."""

    def __init__(self, architecture, size, species_count, device, use_bfloat16):
        arguments = {"img_size": size, "global_pool": "avg", "num_classes": species_count}
        with device:
            self.network = timm.create_model(architecture, drop_path_rate=0.1, **arguments)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), 1e-4)
        self.autocast = lambda: torch.autocast(device.type, torch.bfloat16, use_bfloat16)

    def run_step(self, images, labels):
        with self.autocast():
            loss = functional.cross_entropy(self.network(images), labels, label_smoothing=0.1)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class PublishedTrainer(TimmTrainer):
    """FGDCC as published: a layer for each species and K, and a loop over photos and K."""

    def __init__(self, architecture, size, species_count, device, use_bfloat16):
        super().__init__(architecture, size, species_count, device, use_bfloat16)
        widths = compute_layer_widths(self.network.embed_dim, 256)
        self.heads, self.centroids = [], []
        for _ in range(species_count):
            self.heads.append([nn.Linear(widths[0], k).to(device) for k in CLUSTER_COUNTS])
            self.centroids.append([torch.randn(k, widths[-1]).to(device) for k in CLUSTER_COUNTS])
        all_heads = nn.ModuleList(head for heads in self.heads for head in heads)
        self.optimizer.add_param_group({"params": list(all_heads.parameters())})
        self.autoencoder = Autoencoder(widths).to(device)
        self.autoencoder_optimizer = torch.optim.AdamW(self.autoencoder.parameters(), 1e-3)

    def run_step(self, images, labels):
        with self.autocast():
            tokens = self.network.forward_features(images)
            features = self.network.forward_head(tokens, pre_logits=True)
            inputs = functional.dropout(features, 0.25)
            logits = self.network.head(inputs)
            codes = self.autoencoder(functional.dropout(features.detach(), 0.25))
            loss = functional.cross_entropy(logits, labels, label_smoothing=0.1)
            loss += functional.smooth_l1_loss(self.autoencoder.decoder(codes), features.detach())
            for photo in zip(inputs, codes, labels, logits, strict=True):
                loss = loss + self.compute_subclass_loss(*photo) / len(labels)
        loss.backward()
        nn.utils.clip_grad_norm_(self.autoencoder.parameters(), 1)
        for optimizer in self.optimizer, self.autoencoder_optimizer:
            optimizer.step()
            optimizer.zero_grad()

    def compute_subclass_loss(self, features, code, label, logits):
        """Return one photo's subclass loss and K-means penalty at its best K."""
        losses, distances = [], []
        for head, centroids in zip(self.heads[logits.argmax()], self.centroids[label], strict=True):
            distance, cluster = (code - centroids).square().sum(dim=1).min(dim=0)
            losses.append(functional.cross_entropy(head(features), cluster))
            distances.append(distance)
        best_index = int(torch.stack(losses).argmin())
        return losses[best_index] + distances[best_index] / 4
